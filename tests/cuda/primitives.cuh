// Takes the place of src/cuda/primitives.cuh, and of CUDA's built-ins, when a generated kernel is
// compiled for the host.

#define TC_KERNEL(threads) extern "C" void
#define __shared__ static

struct Place {
  unsigned x;
};

// The emulator fills this in, as its own Block says.
extern "C" {
struct {
  Place thread, block;
  float* shared;
  void (*synchronize)();
  void (*gather)(const void* own, int bytes, void* all);
} emulated;

// clang-format off
double fabs(double), floor(double), ceil(double), rint(double), sqrt(double), exp(double), log(double),
    log1p(double), sin(double), cos(double), atan(double), tanh(double), erf(double), erfc(double),
    fmod(double, double), pow(double, double);
float fabsf(float), floorf(float), ceilf(float), rintf(float), sqrtf(float), exp2f(float),
    fmodf(float, float), fmaxf(float, float), copysignf(float, float), fmaf(float, float, float);
// clang-format on
}

#define threadIdx emulated.thread
#define blockIdx emulated.block

inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ULL * a * b >> 32; }
inline void __nanosleep(unsigned) {}
inline void __syncthreads() { emulated.synchronize(); }

inline int atomicCAS(int* place, int expected, int wanted) {
  return __sync_val_compare_and_swap(place, expected, wanted);
}

template <class T>
T __shfl_sync(unsigned, T x, int lane) {
  T all[32];
  emulated.gather(&x, sizeof x, all);
  return all[lane & 31];
}
template <class T>
T __shfl_xor_sync(unsigned mask, T x, int bits) {
  return __shfl_sync(mask, x, threadIdx.x ^ bits);
}
inline void __syncwarp() { __shfl_sync(~0U, 0, 0); }

inline float from_half(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short to_half(float x) { return __builtin_bit_cast(unsigned short, _Float16(x)); }
inline unsigned short to_bfloat(float x) {
  const unsigned bits = __float_as_int(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
inline unsigned to_tf32(float x) { return (__float_as_int(x) + (x == x ? 0x1000U : 0)) & ~0x1fffU; }

inline float* dynamic_shared() { return emulated.shared; }
inline void finish_copies() {}
inline void start_copy(float* to, const float* from, bool valid) {
  if ((reinterpret_cast<long>(to) | reinterpret_cast<long>(from)) % 16 != 0) __builtin_trap();
  for (int i = 0; i < 4; ++i) to[i] = valid ? from[i] : 0;
}

inline void multiply_tf32(float* upper, float* lower, const unsigned* a, unsigned b0, unsigned b1) {
  const unsigned own[] = {a[0], a[1], a[2], a[3], b0, b1};
  float all[32][6];
  emulated.gather(own, sizeof own, all);
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  for (int k = 0; k < 8; ++k) {
    for (int i = 0; i < 2; ++i) {
      const float b = all[4 * (2 * t + i) + k % 4][4 + k / 4];
      upper[i] += all[4 * g + k % 4][k / 4 * 2] * b;
      lower[i] += all[4 * g + k % 4][k / 4 * 2 + 1] * b;
    }
  }
}
