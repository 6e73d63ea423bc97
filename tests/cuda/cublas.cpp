// cuBLASLt's functions: D = alpha op(A) op(B) + beta C + bias, of column-major matrices.
#include <cublasLt.h>

#include <bit>
#include <cstring>

#include "base/half.h"
#include "emulator.h"

namespace {

struct Matrices {
  cudaDataType type;
  std::int64_t rows, columns, leading;
  std::int64_t batch = 1, batch_stride = 0;

  template <class Visit>
  void visit(const void* data, std::int64_t offset, Visit use) const {
    void* const start = const_cast<void*>(data);
    switch (type) {
      case CUDA_R_16F: return use(static_cast<tilecast::Float16*>(start)[offset], 0.0F);
      case CUDA_R_16BF: return use(static_cast<tilecast::BFloat16*>(start)[offset], 0.0F);
      case CUDA_R_32F: return use(static_cast<float*>(start)[offset], 0.0F);
      default: return use(static_cast<double*>(start)[offset], 0.0);
    }
  }
  double at(const void* data, std::int64_t matrix, std::int64_t row, std::int64_t column) const {
    double value = 0;
    visit(data, matrix * batch_stride + row + column * leading,
          [&]<class Wide>(const auto& stored, Wide) { value = static_cast<Wide>(stored); });
    return value;
  }
};

struct Multiplication {
  bool wide;
  std::int64_t transposes_a = 0, transposes_b = 0, epilogue = CUBLASLT_EPILOGUE_DEFAULT, bias = 0;
};

template <class Own, class Handle>
Own& own(Handle handle) {
  return *reinterpret_cast<Own*>(handle);
}

template <class Own, class Handle>
cublasStatus_t create(Handle* handle, const Own& value) {
  *handle = reinterpret_cast<Handle>(new Own(value));
  return CUBLAS_STATUS_SUCCESS;
}

template <class Own, class Handle>
cublasStatus_t discard(Handle handle) {
  delete &own<Own>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

/// Each attribute has one size.
cublasStatus_t assign(std::int64_t& field, const void* value, std::size_t size,
                      std::size_t documented) {
  if (size != documented) return CUBLAS_STATUS_INVALID_VALUE;
  field = 0;
  std::memcpy(&field, value, size);
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return "refused by the emulator"; }
cublasStatus_t cublasLtCreate(cublasLtHandle_t* /*handle*/) { return CUBLAS_STATUS_SUCCESS; }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          std::uint64_t rows, std::uint64_t columns,
                                          std::int64_t leading) {
  const Matrices matrices{type, static_cast<std::int64_t>(rows), static_cast<std::int64_t>(columns),
                          leading};
  return leading < matrices.rows ? CUBLAS_STATUS_INVALID_VALUE : create(layout, matrices);
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return discard<Matrices>(layout);
}
cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t name,
                                                const void* value, std::size_t size) {
  if (name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)
    return assign(own<Matrices>(layout).batch, value, size, 4);
  if (name != CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET) return CUBLAS_STATUS_NOT_SUPPORTED;
  return assign(own<Matrices>(layout).batch_stride, value, size, 8);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* product, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  const bool wide = compute == CUBLAS_COMPUTE_64F;
  return scale != (wide ? CUDA_R_64F : CUDA_R_32F) ? CUBLAS_STATUS_INVALID_VALUE
                                                   : create(product, Multiplication{wide});
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t product) {
  return discard<Multiplication>(product);
}
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t product,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void* value, std::size_t size) {
  auto& fields = own<Multiplication>(product);
  switch (name) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return assign(fields.transposes_a, value, size, 4);
    case CUBLASLT_MATMUL_DESC_TRANSB: return assign(fields.transposes_b, value, size, 4);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return assign(fields.epilogue, value, size, 4);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return assign(fields.bias, value, size, 8);
    default: return CUBLAS_STATUS_NOT_SUPPORTED;
  }
}

/// A preference holds the alignment that was promised, and so does an algorithm.
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* wishes) {
  return create(wishes, std::int64_t{256});
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t wishes) {
  return discard<std::int64_t>(wishes);
}
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t wishes,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void* value, std::size_t size) {
  std::int64_t ignored = 0;
  return assign(
      name == CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES ? own<std::int64_t>(wishes) : ignored,
      value, size, name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? 8 : 4);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t /*product*/, cublasLtMatrixLayout_t /*a*/,
    cublasLtMatrixLayout_t /*b*/, cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
    cublasLtMatmulPreference_t wishes, int /*wanted*/, cublasLtMatmulHeuristicResult_t* results,
    int* found) {
  *results = {};
  results->algo.data[0] = own<std::int64_t>(wishes);
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t product,
                              const void* /*alpha is 1*/, const void* a_data,
                              cublasLtMatrixLayout_t a_layout, const void* b_data,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c_data,
                              cublasLtMatrixLayout_t c_layout, void* d_data,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* /*workspace*/,
                              std::size_t /*bytes*/, cudaStream_t stream) {
  const Multiplication how = own<Multiplication>(product);
  const Matrices a = own<Matrices>(a_layout);
  const Matrices b = own<Matrices>(b_layout);
  const Matrices c = own<Matrices>(c_layout);
  const Matrices d = own<Matrices>(d_layout);
  const bool flips_a = how.transposes_a != 0;
  const bool flips_b = how.transposes_b != 0;
  const std::int64_t depth = flips_a ? a.rows : a.columns;
  std::uintptr_t addresses = how.bias;
  for (const void* data : {a_data, b_data, c_data, static_cast<const void*>(d_data)}) {
    addresses |= std::bit_cast<std::uintptr_t>(data);
  }
  if (d.rows != (flips_a ? a.columns : a.rows) || d.columns != (flips_b ? b.rows : b.columns) ||
      depth != (flips_b ? b.columns : b.rows) || c.rows != d.rows || c.columns != d.columns ||
      a.batch != d.batch || b.batch != d.batch || c.batch != d.batch ||
      addresses % algorithm->data[0] != 0) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const bool adds =
      (how.wide ? *static_cast<const double*>(beta) : *static_cast<const float*>(beta)) != 0;
  emulator::submit(stream, [=] {
    for (std::int64_t at = 0; at < d.batch * d.rows * d.columns; ++at) {
      const std::int64_t i = at % d.rows;
      const std::int64_t j = at / d.rows % d.columns;
      const std::int64_t n = at / d.rows / d.columns;
      double sum = adds ? c.at(c_data, n, i, j) : 0;
      if (how.epilogue == CUBLASLT_EPILOGUE_BIAS)
        sum += d.at(std::bit_cast<const void*>(how.bias), 0, i, 0);
      for (std::int64_t k = 0; k < depth; ++k) {
        sum += (flips_a ? a.at(a_data, n, k, i) : a.at(a_data, n, i, k)) *
               (flips_b ? b.at(b_data, n, j, k) : b.at(b_data, n, k, j));
      }
      d.visit(d_data, n * d.batch_stride + i + j * d.leading,
              [&]<class T, class Wide>(T& stored, Wide) { stored = T(static_cast<Wide>(sum)); });
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}
