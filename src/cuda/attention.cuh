// Attention for one block's queries: two products and an online softmax, a tile of keys at a time.

// Rows of `kColumns` elements, of which `widen` makes floats.
template <int kColumns, int kSize, bool kWhole, class T, class Widen>
struct Rows {
  const T* data;
  I row_stride, column_stride;
  Widen widen;

  // Starts to fill `tile` from row `first` on. Rows from `valid` on, and the padding, become 0.
  template <int kRows, int kPadded>
  void fetch(float* tile, I first, I valid) const {
    constexpr int kPacks = kPadded / kSize;
#pragma unroll 4
    for (int e = threadIdx.x; e < kRows * kPacks; e += kThreads) {
      const int row = e / kPacks, column = e % kPacks * kSize;
      const bool inside = row < valid && column < kColumns;
      const T* from = inside ? data + (first + row) * row_stride + column * column_stride : data;
      float* to = tile + row * (kPadded + 4) + column;
      if constexpr (kWhole && kAligned && kSize * sizeof(T) == 16 && kSize == 4) {
        start_copy(to, from, inside);
      } else {
        const auto pack = inside ? load<kSize, kWhole>(from, column_stride) : Pack<T, kSize>{};
        for (int i = 0; i < kSize; ++i) to[i] = widen(pack.of[i]);
      }
    }
  }
};

template <int kColumns, int kSize, bool kWhole, class T, class Widen>
Rows<kColumns, kSize, kWhole, T, Widen> rows_of(const T* data, I row_stride, I column_stride,
                                                Widen widen) {
  return {data, row_stride, column_stride, widen};
}

template <int kSize>
Pack<float, kSize> shared_pack(const float* at) {
  return *reinterpret_cast<const Pack<float, kSize>*>(at);
}

// The two ways to multiply. Each says which rows, keys and columns of a block's tiles a thread
// holds; `kLanes` neighbouring threads share a row. A tile's rows are 4 floats longer than they
// need be, which puts them in different banks.

// In float32, with 128 threads.
template <int kRowsEach, int kKeyTile, int kDepth, int kWidth>
struct ExactTiles {
  static constexpr int kLanes = 16, kRows = kRowsEach, kQueryTile = 8 * kRows;
  static constexpr int kKeys = kKeyTile / kLanes, kColumns = kWidth / kLanes;
  static constexpr int kRun = kColumns % 4 == 0 ? 4 : kColumns % 2 == 0 ? 2 : 1;

  static int row(int i) { return threadIdx.x / kLanes + 8 * i; }
  static int key(int j) { return threadIdx.x % kLanes + kLanes * j; }
  static int column(int c) { return (c / kRun * kLanes + threadIdx.x % kLanes) * kRun + c % kRun; }

  template <int kUsed>
  static void multiply_some(float (&s)[kRows][kKeys], const float* q, const float* k) {
#pragma unroll 4
    for (int d = 0; d < kDepth; d += 4) {
      Pack<float, 4> keys[kUsed];
#pragma unroll
      for (int j = 0; j < kUsed; ++j) keys[j] = shared_pack<4>(k + key(j) * (kDepth + 4) + d);
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const auto query = shared_pack<4>(q + row(i) * (kDepth + 4) + d);
#pragma unroll
        for (int e = 0; e < 4; ++e) {
#pragma unroll
          for (int j = 0; j < kUsed; ++j) s[i][j] = fmaf(query.of[e], keys[j].of[e], s[i][j]);
        }
      }
    }
  }

  static void multiply(float (&s)[kRows][kKeys], const float* q, const float* k, int keys) {
    keys <= kLanes ? multiply_some<1>(s, q, k) : multiply_some<kKeys>(s, q, k);
  }

  static void accumulate(float (&sums)[kRows][kColumns], const float (&s)[kRows][kKeys],
                         const float* v, float* weights, int keys) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int j = 0; j < kKeys; ++j) weights[row(i) * (kKeyTile + 4) + key(j)] = s[i][j];
    }
    __syncwarp();
#pragma unroll 2
    for (int first = 0; first < keys; first += 4) {
      Pack<float, 4> w[kRows];
#pragma unroll
      for (int i = 0; i < kRows; ++i) w[i] = shared_pack<4>(weights + row(i) * (kKeyTile + 4) + first);
#pragma unroll
      for (int e = 0; e < 4; ++e) {
#pragma unroll
        for (int c = 0; c < kColumns; c += kRun) {
          const auto values = shared_pack<kRun>(v + (first + e) * (kWidth + 4) + column(c));
#pragma unroll
          for (int i = 0; i < kRows; ++i) {
#pragma unroll
            for (int r = 0; r < kRun; ++r) sums[i][c + r] = fmaf(w[i].of[e], values.of[r], sums[i][c + r]);
          }
        }
      }
    }
  }
};

// In TF32 on the tensor cores, with 16 queries to a warp.
template <int /*kRowsEach*/, int kKeyTile, int kDepth, int kWidth>
struct TensorTiles {
  static constexpr int kLanes = 4, kRows = 2, kQueryTile = kThreads / 2;
  static constexpr int kKeys = kKeyTile / kLanes, kColumns = kWidth / kLanes;

  static int group() { return threadIdx.x % 32 / 4; }
  static int lane() { return threadIdx.x % 4; }
  static int row(int i) { return threadIdx.x / 32 * 16 + group() + 8 * i; }
  static int key(int j) { return j / 2 * 8 + 2 * lane() + j % 2; }
  static int column(int c) { return key(c); }

  static void multiply(float (&s)[kRows][kKeys], const float* q, const float* k, int keys) {
    unsigned a[kDepth / 8][4];
#pragma unroll
    for (int e = 0; e < kDepth / 2; ++e) {
      a[e / 4][e % 4] = to_tf32(q[row(e % 2) * (kDepth + 4) + e / 2 * 4 + lane()]);
    }
#pragma unroll
    for (int first = 0; first < kKeys; first += kKeys / 2) {
      if (4 * first >= keys) continue;
#pragma unroll
      for (int d = 0; d < kDepth; d += 8) {
#pragma unroll
        for (int j = first; j < first + kKeys / 2; j += 2) {
          const float* b = k + (4 * j + group()) * (kDepth + 4) + d + lane();
          multiply_tf32(&s[0][j], &s[1][j], a[d / 8], to_tf32(b[0]), to_tf32(b[4]));
        }
      }
    }
  }

  // The weights stay in their registers: the values are read in the order in which those hold keys.
  static void accumulate(float (&sums)[kRows][kColumns], const float (&s)[kRows][kKeys],
                         const float* v, float* /*weights*/, int keys) {
#pragma unroll
    for (int j = 0; j < kKeys; j += 2) {
      if (4 * j >= keys) continue;
      const unsigned a[] = {to_tf32(s[0][j]), to_tf32(s[1][j]), to_tf32(s[0][j + 1]),
                            to_tf32(s[1][j + 1])};
#pragma unroll
      for (int c = 0; c < kColumns; c += 2) {
        const float* b = v + key(j) * (kWidth + 4) + 4 * c + group();
        multiply_tf32(&sums[0][c], &sums[1][c], a, to_tf32(b[0]), to_tf32(b[kWidth + 4]));
      }
    }
  }
};

enum class Guard { none, masked_rows, nan_rows };

// `score(product, query, key)` gives what the softmax takes, and `write(query, column, value)`
// stores a result.
template <template <int, int, int, int> class Way, int kRowsEach, int kKeyTile, int kDepth,
          int kWidth, Guard kGuard, class Q, class K, class V, class Score, class Write>
void attend(I tile, I queries, I keys, Q q, K k, V v, Score score, Write write) {
  using Tiles = Way<kRowsEach, kKeyTile, kDepth, kWidth>;
  constexpr int kRows = Tiles::kRows;
  float* const q_tile = dynamic_shared();
  float* const k_tile = q_tile + Tiles::kQueryTile * (kDepth + 4);
  float* const v_tile = k_tile + kKeyTile * (kDepth + 4);
  const I first = tile * Tiles::kQueryTile;
  q.template fetch<Tiles::kQueryTile, kDepth>(q_tile, first, queries - first);
  k.template fetch<kKeyTile, kDepth>(k_tile, 0, keys);

  float sums[kRows][Tiles::kColumns] = {}, totals[kRows] = {}, tops[kRows];
  for (float& top : tops) top = -TC_INFINITY;
  for (I start = 0; start < keys; start += kKeyTile) {
    const int left = int(fn::min<I>(keys - start, kKeyTile));
    finish_copies();
    __syncthreads();
    v.template fetch<kKeyTile, kWidth>(v_tile, start, left);
    float s[kRows][Tiles::kKeys] = {};
    Tiles::multiply(s, q_tile, k_tile, left);
    finish_copies();
    __syncthreads();
    if (const I next = start + kKeyTile; next < keys) {
      k.template fetch<kKeyTile, kDepth>(k_tile, next, keys - next);
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const I query = fn::min<I>(first + Tiles::row(i), queries - 1);
      float top = tops[i];
#pragma unroll
      for (int j = 0; j < Tiles::kKeys; ++j) {
        const float value = score(s[i][j], query, start + fn::min(Tiles::key(j), left - 1));
        s[i][j] = Tiles::key(j) < left ? value : -TC_INFINITY;
        top = fmaxf(top, s[i][j]);
      }
      top = combine<Tiles::kLanes, 1>(top, [](float a, float b) { return fmaxf(a, b); });
      // A NaN passes the maximum by, and spoils the total instead.
      const float shift = top == -TC_INFINITY ? 0 : top;
      const auto weight = [&](float x) { return exp2f((x - shift) * 1.44269504F); };
      const float decay = weight(tops[i]);
      tops[i] = top;
      totals[i] *= decay;
#pragma unroll
      for (float& x : s[i]) totals[i] += x = weight(x);
#pragma unroll
      for (float& sum : sums[i]) sum *= decay;
    }
    Tiles::accumulate(sums, s, v_tile, v_tile + kKeyTile * (kWidth + 4), left);
  }
  finish_copies();
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const float total = combine<Tiles::kLanes, 1>(totals[i], [](float a, float b) { return a + b; });
    const bool empty = keys == 0 || (kGuard == Guard::nan_rows ? !(total > 0)
                                                               : kGuard != Guard::none && total == 0);
    const float factor = 1 / total;
    if (const I query = first + Tiles::row(i); query < queries) {
#pragma unroll
      for (int c = 0; c < Tiles::kColumns; ++c) {
        write(query, Tiles::column(c), empty ? 0 : sums[i][c] * factor);
      }
    }
  }
}
