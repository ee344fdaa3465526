// A few CATLASS ops with the vendor's habits: a thread-local DEF library, inferred schemas, PrivateUse1
// kernels only, and data read from the start of the storage whatever the strides and dtypes say.
#include <ATen/core/Tensor.h>
#include <torch/library.h>

using at::ScalarType;
using at::Tensor;

extern "C" {
int stub_calls = 0;
}

namespace {

template <typename T>
T* raw(const Tensor& tensor) {
  return static_cast<T*>(const_cast<void*>(tensor.storage().data()));
}

// Like uninitialised memory, but certain to show.
template <typename T>
Tensor garbage(const Tensor& like, at::IntArrayRef shape, ScalarType dtype) {
  ++stub_calls;
  Tensor out = like.new_empty(shape, like.options().dtype(dtype));
  std::fill_n(raw<T>(out), out.numel(), T(777));
  return out;
}

float dot(const Tensor& a, const Tensor& b, bool trans_a, bool trans_b, int64_t m, int64_t n, int64_t from,
          int64_t to) {
  float sum = 0;
  for (int64_t k = from; k < to; ++k) {
    sum += raw<float>(a)[trans_a ? k * a.size(1) + m : m * a.size(1) + k] *
           raw<float>(b)[trans_b ? n * b.size(1) + k : k * b.size(1) + n];
  }
  return sum;
}

Tensor matmul(const Tensor& a, const Tensor& b, const ScalarType& dtype, bool trans_a, bool trans_b, bool, bool) {
  int64_t rows = a.size(trans_a), columns = b.size(!trans_b);
  Tensor out = garbage<float>(a, {rows, columns}, dtype);
  for (int64_t i = 0; i < out.numel(); ++i) {
    raw<float>(out)[i] = dot(a, b, trans_a, trans_b, i / columns, i % columns, 0, b.size(trans_b));
  }
  return out;
}

Tensor matmul_add(const Tensor& a, const Tensor& b, const Tensor& x, const ScalarType&, bool trans_a,
                  bool trans_b, bool, bool) {
  ++stub_calls;
  for (int64_t i = 0; i < x.numel(); ++i) {
    raw<float>(x)[i] += dot(a, b, trans_a, trans_b, i / x.size(1), i % x.size(1), 0, b.size(trans_b));
  }
  return x;
}

Tensor slice_k(const Tensor& a, const Tensor& b, const Tensor& list, const ScalarType& dtype, bool trans_a, bool,
               bool, bool) {
  TORCH_CHECK(trans_a, "the stub reads out of bounds without transA");
  int64_t rows = a.size(1), columns = b.size(1);
  Tensor out = garbage<float>(a, {list.numel(), rows, columns}, dtype);
  for (int64_t i = 0; i < out.numel(); ++i) {
    int64_t group = i / (rows * columns), *ends = raw<int64_t>(list);
    raw<float>(out)[i] = dot(a, b, true, false, i / columns % rows, i % columns, group ? ends[group - 1] : 0, ends[group]);
  }
  return out;
}

// Reads the list as int32, and leaves the rows after the last group alone.
Tensor dequant_moe(const Tensor& a, const Tensor& b, const Tensor& list, const Tensor& scale, const Tensor& tokens,
                   const ScalarType& dtype, bool, bool, bool, bool) {
  int64_t depth = b.size(1), columns = b.size(2), m = 0;
  Tensor out = garbage<at::Half>(a, {a.size(0), columns}, dtype);
  for (int64_t group = 0; group < list.numel(); ++group) {
    for (; m < raw<int32_t>(list)[group]; ++m) {
      for (int64_t n = 0; n < columns; ++n) {
        int32_t sum = 0;
        for (int64_t k = 0; k < depth; ++k) {
          sum += raw<int8_t>(a)[m * depth + k] * raw<int8_t>(b)[(group * depth + k) * columns + n];
        }
        raw<at::Half>(out)[m * columns + n] = sum * raw<float>(scale)[group * columns + n] * raw<float>(tokens)[m];
      }
    }
  }
  return out;
}

// Inverts a diagonal matrix, without looking for zeros.
Tensor inverse(const Tensor& a) {
  Tensor out = garbage<float>(a, a.sizes(), a.scalar_type());
  for (int64_t i = 0; i < a.numel(); ++i) {
    raw<float>(out)[i] = i % (a.size(0) + 1) ? 0 : 1 / raw<float>(a)[i];
  }
  return out;
}

torch::Library& library() {
  thread_local torch::Library instance(torch::Library::DEF, "catlass", std::nullopt, __FILE__, __LINE__);
  return instance;
}

template <typename Kernel>
bool define(const char* name, Kernel* kernel) {
  library().def(name, torch::dispatch(c10::DispatchKey::PrivateUse1, kernel));
  return true;
}

const bool defined = define("basic_matmul", matmul) && define("small_matmul", matmul) &&
                     define("padding_matmul", matmul) && define("ascend950_basic_matmul", matmul) &&
                     define("matmul_add", matmul_add) && define("grouped_matmul_slice_k", slice_k) &&
                     define("grouped_matmul_slice_m_per_token_dequant_moe", dequant_moe) &&
                     define("matrix_inverse", inverse);

}  // namespace
