// The float32 element functions, written over primitives so that every back end shares them.
//
// This text has no includes and no guard: it goes into a namespace that has defined
//   F          a float or a vector of them, with + - * / < > ==
//   TC_INLINE  the attributes of an inline function
//   splat, fma, select, abs, copy_sign
//   pow2(n)           2^n for a whole n from -126 to 127, and 0 for -127
//   split(x, offset)  {e, m} with x = m * 2^e and offset <= m < 2 * offset, for a normal x > 0
//
// The polynomials are minimax fits, rounded to float32 one coefficient at a time.

/// c0 + c1 x + c2 x^2 + ...
template <class... Rest>
TC_INLINE F polynomial(F x, float c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(c0);
  } else {
    return fma(polynomial(x, rest...), x, splat(c0));
  }
}

// NaN in `x` passes through both bounds. As templates they give way to a back end's own.
template <class = void>
TC_INLINE F at_least(F x, F low) {
  return select(x < low, low, x);
}
template <class = void>
TC_INLINE F at_most(F x, F high) {
  return select(x > high, high, x);
}

// NaN in either operand gives NaN.
TC_INLINE F maximum(F a, F b) { return select(b == b, at_least(a, b), b); }
TC_INLINE F minimum(F a, F b) { return select(b == b, at_most(a, b), b); }

/// x * scale to the nearest whole number, for results below 2^22 in size.
TC_INLINE F nearest_whole(F x, float scale) {
  const F shift = splat(12582912.0F);  // 1.5 * 2^23 has no bits for a fraction.
  return fma(x, splat(scale), shift) - shift;
}

/// e^x / 2^n, where n is the whole number nearest to x / ln 2.
TC_INLINE F exp_fraction(F x, F n) {
  // ln 2 in two parts, the first so short that its product with n is exact.
  const F r = fma(n, splat(2.12194440e-4F), fma(n, splat(-0.693359375F), x));
  return polynomial(r, 1.0F, 1.0F, 0.49999994F, 0.166665211F, 0.0416682586F, 0.00836866815F,
                    0.00138213031F);
}

TC_INLINE F exp(F x) {
  x = at_most(at_least(x, splat(-104.0F)), splat(89.0F));
  const F n = nearest_whole(x, 1.44269504F);
  const F half = nearest_whole(n, 0.5F);  // Two steps reach denormals and infinity.
  return exp_fraction(x, n) * pow2(half) * pow2(n - half);
}

/// e^x for x <= 0, with results below 2^-126 flushed to zero.
TC_INLINE F exp_nonpositive(F x) {
  x = at_least(x, splat(-88.0F));
  const F n = nearest_whole(x, 1.44269504F);
  return exp_fraction(x, n) * pow2(n);
}

/// 2^x for x <= 0, with results below 2^-126 flushed to zero.
TC_INLINE F exp2_nonpositive(F x) {
  x = at_least(x, splat(-127.0F));
  const F n = nearest_whole(x, 1.0F);
  return pow2(n) * polynomial(x - n, 1.0F, 0.693147182F, 0.240226477F, 0.0555035993F,
                              0.00961850584F, 0.00133908063F, 0.000153264613F);
}

TC_INLINE F log(F x) {
  const F zero = splat(0.0F);
  const F infinity = splat(__builtin_inff());
  const auto denormal = x < splat(0x1p-126F);
  const auto [exponent, mantissa] = split(select(denormal, x * splat(0x1p23F), x), 0.70710678F);
  const F e = exponent - select(denormal, splat(23.0F), zero);
  const F f = mantissa - splat(1.0F);
  const F curve = polynomial(f, -0.5F, 0.333333313F, -0.250008196F, 0.200012371F, -0.166233972F,
                             0.142017081F, -0.131599322F, 0.12761344F, -0.0763426796F);
  const F y = fma(e, splat(0.693359375F), f + fma(f * f, curve, e * splat(-2.12194440e-4F)));
  const F not_positive = select(x == zero, zero - infinity, splat(__builtin_nanf("")));
  return select(x > zero, select(x == infinity, x, y), not_positive);
}

TC_INLINE F log1p(F x) {
  // The quotient makes up for the rounding of 1 + x.
  const F sum = x + splat(1.0F);
  const F kept = sum - splat(1.0F);
  return select(kept == splat(0.0F), x, log(sum) * select(kept == x, splat(1.0F), x / kept));
}

TC_INLINE F sigmoid(F x) {
  const F one = splat(1.0F);
  const F decay = exp(splat(0.0F) - abs(x));
  return select(x < splat(0.0F), decay, one) / (one + decay);
}

/// x * sigmoid(x), which is 0 from -88 down.
TC_INLINE F silu(F x) {
  const F decay = exp_nonpositive(splat(0.0F) - abs(x));
  return select(x < splat(0.0F), x * decay, x) / (splat(1.0F) + decay);
}

TC_INLINE F tanh(F x) {
  const F one = splat(1.0F);
  const F t = abs(x);
  const F square = t * t;
  const F near = fma(t * square,
                     polynomial(square, -0.333332837F, 0.133314848F, -0.0537429936F, 0.0206490364F,
                                -0.00571539951F),
                     t);
  const F decay = exp_nonpositive(t * splat(-2.0F));
  return copy_sign(select(t < splat(0.625F), near, one - (decay + decay) / (one + decay)), x);
}

TC_INLINE F erf(F x) {
  const F t = at_most(abs(x), splat(4.0F));  // erf(4) rounds to 1.
  const F near = fma(t,
                     polynomial(t * t, 0.128379166F, -0.37612626F, 0.112835787F, -0.0268533472F,
                                0.0051871622F, -0.00079978531F, 7.80690316e-05F),
                     t);
  const F log2_erfc = t * polynomial(t, -1.62836576F, -0.916051328F, -0.153717652F, 0.0346613191F,
                                     -0.00543118687F, 0.000508292229F, -2.03893742e-05F);
  return copy_sign(select(t < splat(1.0F), near, splat(1.0F) - exp2_nonpositive(log2_erfc)), x);
}

/// x times the normal distribution function, which is fitted to an absolute error of 3e-8.
TC_INLINE F gelu(F x) {
  const F t = at_most(abs(x), splat(13.0F));  // The tail is exactly 0 from here on.
  const F tail = exp2_nonpositive(polynomial(t, -1.0F, -1.15110672F, -0.459190369F, -0.0525631495F,
                                             0.00717651611F, -0.000234442865F, -0.000141826415F,
                                             2.92953246e-05F, -1.93685037e-06F));
  return x * select(x < splat(0.0F), tail, splat(1.0F) - tail);
}

/// sin(x - n pi), negated for an odd `turns`. The angle must be within 1.65 of n pi.
TC_INLINE F sine_from(F x, F n, F turns) {
  // Pi in four parts. The products of the first three with 2 n < 2^15 are exact.
  F r = fma(n, splat(-0x1.fbp-11F), fma(n, splat(-0x1.92p+1F), x));
  r = fma(n, splat(-0x1.0b4612p-33F), fma(n, splat(-0x1.51p-21F), r));
  const F square = r * r;
  const F curve =
      polynomial(square, -0.166666567F, 0.00833298545F, -0.000198033464F, 2.59153376e-06F);
  const F half = nearest_whole(turns, 0.5F);
  return fma(r * square, curve, r) * select(half + half == turns, splat(1.0F), splat(-1.0F));
}

// These two hold for |x| <= 2^15, and up to 2^20 where fma rounds once.

TC_INLINE F sin(F x) {
  const F n = nearest_whole(x, 0.318309886F);
  return select(x == splat(0.0F), x, sine_from(x, n, n));
}

TC_INLINE F cos(F x) {
  const F t = abs(x);
  const F turns = nearest_whole(t + splat(1.57079633F), 0.318309886F);
  return select(t < splat(0x1p-12F), splat(1.0F), sine_from(t, turns - splat(0.5F), turns));
}

TC_INLINE F atan(F x) {
  const F one = splat(1.0F);
  const auto large = abs(x) > one;
  const F t = select(large, one / abs(x), abs(x));
  const F square = t * t;
  const F angle = fma(t * square,
                      polynomial(square, -0.333331674F, 0.199941471F, -0.142142847F, 0.106792226F,
                                 -0.0758115426F, 0.0435600914F, -0.0165850837F, 0.00297553698F),
                      t);
  return copy_sign(select(large, splat(1.57079637F) - angle, angle), x);
}
