// Matrix products by cuBLASLt. It counts by columns, so it is asked for out' = b' a'.
#include "cuda/cublas.h"

#include <cublasLt.h>

#include <algorithm>
#include <array>

#include "base/check.h"
#include "cuda/launch.h"

namespace tilecast::cuda {
namespace {

using cuda::check_status;

// What NVIDIA recommends for Hopper. Only what an algorithm needs of it is set aside.
constexpr std::uint64_t kMostBlasWorkspace = 32 << 20;

void check_status(cublasStatus_t status, std::string_view function) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorKind::memory : ErrorKind::unsupported,
       "{} failed: {}", function, TC_FUNCTION(cublas, cublasLtGetStatusString)(status));
}

/// Any thread may use it.
cublasLtHandle_t blas_handle() {
  static auto* const handle = [] {
    cublasLtHandle_t made = nullptr;
    TC_CALL(cublas, cublasLtCreate, &made);
    return made;
  }();
  return handle;
}

cudaDataType_t blas_type(DType dtype) {
  switch (dtype) {
    case DType::float16: return CUDA_R_16F;
    case DType::bfloat16: return CUDA_R_16BF;
    case DType::float32: return CUDA_R_32F;
    default: return CUDA_R_64F;
  }
}

/// The distance between runs along axis `inner`, if those are contiguous and do not overlap.
std::optional<int64_t> leading_size(const Layout& x, int inner) {
  const int outer = 3 - inner;
  if (x.shape[inner] > 1 && x.strides[inner] != 1) return std::nullopt;
  if (x.shape[outer] == 1) return x.shape[inner];
  return x.strides[outer] >= x.shape[inner] ? std::optional(x.strides[outer]) : std::nullopt;
}

Owned<cublasLtMatrixLayout_t> describe_matrices(const Layout& x, DType dtype) {
  const int inner = leading_size(x, 2) ? 2 : 1;
  cublasLtMatrixLayout_t layout = nullptr;
  TC_CALL(cublas, cublasLtMatrixLayoutCreate, &layout, blas_type(dtype), x.shape[inner],
          x.shape[3 - inner], leading_size(x, inner).value_or(0));
  auto owner = owned(layout, TC_FUNCTION(cublas, cublasLtMatrixLayoutDestroy));
  const auto set = [&](cublasLtMatrixLayoutAttribute_t name, auto value) {
    TC_CALL(cublas, cublasLtMatrixLayoutSetAttribute, layout, name, &value, sizeof value);
  };
  if (x.shape[0] > 1) {
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(x.shape[0]));
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, x.strides[0]);
  }
  return owner;
}

/// A product with its algorithm: the first that the heuristic names, so that timing decides
/// nothing.
class BlasProduct {
 public:
  BlasProduct(const Gemm& gemm, std::uint32_t alignment, std::uint64_t workspace)
      : gemm_(gemm),
        a_(describe_matrices(gemm.a, gemm.dtype)),
        b_(describe_matrices(gemm.b, gemm.dtype)),
        addend_(describe_matrices(gemm.addend.value_or(gemm.out), gemm.dtype)),
        out_(describe_matrices(gemm.out, gemm.dtype)) {
    const bool wide = gemm.dtype == DType::float64;
    cublasLtMatmulDesc_t product = nullptr;
    TC_CALL(cublas, cublasLtMatmulDescCreate, &product,
            wide                ? CUBLAS_COMPUTE_64F
            : gemm.tensor_cores ? CUBLAS_COMPUTE_32F_FAST_TF32
                                : CUBLAS_COMPUTE_32F,
            wide ? CUDA_R_64F : CUDA_R_32F);
    product_ = owned(product, TC_FUNCTION(cublas, cublasLtMatmulDescDestroy));
    set(CUBLASLT_MATMUL_DESC_TRANSA, leading_size(gemm.b, 2) ? CUBLAS_OP_N : CUBLAS_OP_T);
    set(CUBLASLT_MATMUL_DESC_TRANSB, leading_size(gemm.a, 2) ? CUBLAS_OP_N : CUBLAS_OP_T);
    if (gemm.has_bias) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, std::uintptr_t{alignment});
    }
    choose(alignment, workspace);
  }

  std::uint64_t workspace_bytes() const { return choice_.workspaceSize; }

  void launch(const Task& task) {
    constexpr std::array<float, 2> kFloats{0, 1};
    constexpr std::array<double, 2> kDoubles{0, 1};
    const auto factor = [&](bool one) -> const void* {
      return gemm_.dtype == DType::float64 ? static_cast<const void*>(&kDoubles[one ? 1 : 0])
                                           : &kFloats[one ? 1 : 0];
    };
    const std::lock_guard lock(launching_);
    if (gemm_.has_bias) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, task.data[3]);
    const std::byte* addend = task.data[!gemm_.addend ? 0 : gemm_.has_bias ? 4 : 3];
    TC_CALL(cublas, cublasLtMatmul, blas_handle(), product_.get(), factor(true), task.data[2],
            b_.get(), task.data[1], a_.get(), factor(gemm_.addend.has_value()), addend,
            addend_.get(), task.data[0], out_.get(), &choice_.algo, workspace_of(task),
            choice_.workspaceSize, handle_of(task.launch->stream));
  }

 private:
  template <class T>
  void set(cublasLtMatmulDescAttributes_t name, T value) {
    TC_CALL(cublas, cublasLtMatmulDescSetAttribute, product_.get(), name, &value, sizeof(T));
  }

  void choose(std::uint32_t alignment, std::uint64_t workspace) {
    cublasLtMatmulPreference_t wishes = nullptr;
    TC_CALL(cublas, cublasLtMatmulPreferenceCreate, &wishes);
    const auto owner = owned(wishes, TC_FUNCTION(cublas, cublasLtMatmulPreferenceDestroy));
    const auto wish = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      TC_CALL(cublas, cublasLtMatmulPreferenceSetAttribute, wishes, name, &value, sizeof value);
    };
    wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace);
    for (const auto name :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      wish(name, alignment);
    }
    // The other schemes would keep the partial sums of a split product in 16 bits.
    if (size_of(gemm_.dtype) == 2) {
      wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    }
    int found = 0;
    TC_CALL(cublas, cublasLtMatmulAlgoGetHeuristic, blas_handle(), product_.get(), b_.get(),
            a_.get(), addend_.get(), out_.get(), wishes, 1, &choice_, &found);
    check_supported(found > 0, "cuBLASLt has no algorithm for shapes {} and {}", gemm_.a.shape,
                    gemm_.b.shape);
  }

  Gemm gemm_;
  Owned<cublasLtMatrixLayout_t> a_, b_, addend_, out_;
  Owned<cublasLtMatmulDesc_t> product_;
  cublasLtMatmulHeuristicResult_t choice_{};
  std::mutex launching_;  // The bias's address is part of the description.
};

}  // namespace

bool is_blas_layout(const Layout& matrices) {
  return matrices.strides[0] >= 0 && (leading_size(matrices, 2) || leading_size(matrices, 1));
}

Kernel gemm_kernel(const Gemm& gemm) {
  const auto launcher = [](const std::shared_ptr<BlasProduct>& product) {
    return Launcher([product](const Task& task) { product->launch(task); });
  };
  const auto usual = std::make_shared<BlasProduct>(gemm, kPackBytes, kMostBlasWorkspace);
  const std::uint64_t workspace = usual->workspace_bytes();
  const std::vector<int64_t> alignments(3 + (gemm.has_bias ? 1 : 0) + (gemm.addend ? 1 : 0),
                                        kPackBytes);
  const auto unaligned = [=] {
    return launcher(std::make_shared<BlasProduct>(gemm, size_of(gemm.dtype), workspace));
  };
  return {.name = "matmul",
          .scratch_bytes = scratch_for(static_cast<int64_t>(workspace)),
          .flops = 2 * gemm.out.numel() * gemm.a.shape[2],
          .run = by_alignment(alignments, launcher(usual), unaligned),
          .algorithm = gemm.tensor_cores ? "cuBLASLt tf32" : "cuBLASLt",
          .matrix = true,
          .device = Device::cuda};
}

}  // namespace tilecast::cuda
