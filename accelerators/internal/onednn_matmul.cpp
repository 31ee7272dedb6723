#include <levin/accelerators/internal/onednn_matmul.h>
#include <levin/accelerators/internal/onednn_product.h>
#include <levin/core/internal/dispatch/interception.h>

#include <ATen/Operators.h>

#include <mutex>
#include <optional>

namespace levin::internal {
namespace {

// Below this many multiplications, the call costs more than oneDNN's kernel saves.
constexpr double kSmallestProduct = 1 << 17;

thread_local int64_t onednn_products = 0;

bool is_dense_matrix(const torch::Tensor& tensor) {
  if (tensor.dim() != 2 || tensor.scalar_type() != torch::kFloat || tensor.is_neg()) return false;
  return tensor.is_contiguous() || (tensor.stride(0) == 1 && tensor.stride(1) == tensor.size(0));
}

// Anything else, a mistake in the shapes too, is left to LibTorch.
torch::Tensor try_onednn(c10::DispatchKeySet keys, const torch::Tensor& left, const torch::Tensor& right,
                         const torch::Tensor& bias) {
  if (keys_after(kBelowAutogradKey, keys).highestPriorityTypeId() != c10::DispatchKey::CPU) return {};
  if (!is_dense_matrix(left) || !is_dense_matrix(right) || left.size(1) != right.size(0)) return {};
  if (static_cast<double>(left.numel()) * static_cast<double>(right.size(1)) < kSmallestProduct) return {};
  if (bias.defined() && (bias.dim() != 1 || bias.size(0) != right.size(1) || !bias.is_contiguous() ||
                         bias.scalar_type() != torch::kFloat || bias.is_neg())) {
    return {};
  }
  torch::Tensor product = onednn_product(left, right, bias);
  onednn_products += product.defined() ? 1 : 0;
  return product;
}

torch::Tensor routed_mm(c10::DispatchKeySet keys, const torch::Tensor& left, const torch::Tensor& right) {
  torch::Tensor product = try_onednn(keys, left, right, {});
  return product.defined() ? product
                           : at::_ops::mm::redispatch(keys_after(kBelowAutogradKey, keys), left, right);
}

torch::Tensor routed_addmm(c10::DispatchKeySet keys, const torch::Tensor& bias, const torch::Tensor& left,
                           const torch::Tensor& right, const c10::Scalar& beta, const c10::Scalar& alpha) {
  torch::Tensor product =
      beta.equal(1) && alpha.equal(1) ? try_onednn(keys, left, right, bias) : torch::Tensor();
  return product.defined() ? product
                           : at::_ops::addmm::redispatch(keys_after(kBelowAutogradKey, keys), bias, left,
                                                         right, beta, alpha);
}

std::mutex matmul_mutex;
int matmul_scopes = 0;
std::optional<torch::Library> matmul_kernels;

}  // namespace

OneDnnMatmulScope::OneDnnMatmulScope() {
  const std::scoped_lock lock(matmul_mutex);
  if (matmul_scopes++ > 0 || !built_with_onednn()) return;
  matmul_kernels.emplace(intercept_at(kBelowAutogradKey));
  matmul_kernels->impl("mm", TORCH_FN(routed_mm));
  matmul_kernels->impl("addmm", TORCH_FN(routed_addmm));
}

OneDnnMatmulScope::~OneDnnMatmulScope() {
  const std::scoped_lock lock(matmul_mutex);
  if (--matmul_scopes == 0) matmul_kernels.reset();
}

int64_t OneDnnMatmulScope::products() { return onednn_products; }

}  // namespace levin::internal
