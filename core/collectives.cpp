#include <levin/core/collectives.h>
#include <levin/core/internal/exchange_checks.h>
#include <levin/core/internal/text.h>

namespace levin {
namespace {

void require_one_rank(const Collectives& ranks, const char* function, int source = 0) {
  if (ranks.world_size() != 1)
    internal::misconfigured("Collectives of ", ranks.world_size(), " ranks must override ", function, ".");
  if (source != 0) internal::misconfigured(function, " got source=", source, ", but the only rank is 0.");
}

}  // namespace

void internal::check_rows(std::string_view function, const torch::Tensor& tensor, int parts) {
  if (!tensor.defined())
    misconfigured(function, " got an undefined tensor. Every rank must give one of the same shape.");
  if (tensor.dim() == 0)
    misconfigured(function, " got a scalar, which has no first dimension. Give it one with unsqueeze(0).");
  if (tensor.size(0) % parts != 0) {
    misconfigured(function, " got the shape ", tensor.sizes(),
                  ", whose first dimension does not divide among ", parts, " ranks. Pad it to a multiple of ",
                  parts, ".");
  }
}

void Collectives::barrier() { require_one_rank(*this, "barrier"); }

torch::Tensor Collectives::broadcast(const torch::Tensor& tensor, int source) {
  require_one_rank(*this, "broadcast", source);
  return tensor.defined() ? tensor.detach() : tensor;
}

torch::Tensor Collectives::all_reduce(const torch::Tensor& tensor, ReduceOp /*op*/) {
  require_one_rank(*this, "all_reduce");
  if (!tensor.defined()) internal::misconfigured("all_reduce got an undefined tensor.");
  return tensor.detach();
}

std::vector<torch::Tensor> Collectives::all_gather(const torch::Tensor& tensor) {
  require_one_rank(*this, "all_gather");
  return {tensor.defined() ? tensor.detach() : tensor};
}

torch::Tensor Collectives::all_gather_into_tensor(const torch::Tensor& tensor) {
  internal::check_rows("all_gather_into_tensor", tensor);
  const std::vector<torch::Tensor> parts = all_gather(tensor);
  for (const torch::Tensor& part : parts) {
    if (part.sizes() == tensor.sizes() && part.scalar_type() == tensor.scalar_type()) continue;
    internal::misconfigured("all_gather_into_tensor got ", tensor.scalar_type(), tensor.sizes(),
                            " on this rank and ", part.scalar_type(), part.sizes(),
                            " on another. For tensors that differ, use all_gather.");
  }
  return torch::cat(parts);
}

torch::Tensor Collectives::reduce_scatter(const torch::Tensor& tensor, ReduceOp op) {
  internal::check_rows("reduce_scatter", tensor, world_size());
  const int64_t rows = tensor.size(0) / world_size();
  return all_reduce(tensor, op).narrow(0, global_rank() * rows, rows).clone();
}

State Collectives::broadcast_state(const State& state, int source) {
  require_one_rank(*this, "broadcast_state", source);
  return state;
}

std::vector<State> Collectives::all_gather_state(const State& state) {
  require_one_rank(*this, "all_gather_state");
  return {state};
}

}  // namespace levin
