#include <levin/core/collectives.h>
#include <levin/core/internal/text.h>

namespace levin {
namespace {

void require_one_rank(const Collectives& ranks, const char* function, int source = 0) {
  if (ranks.world_size() != 1)
    internal::misconfigured("Collectives of ", ranks.world_size(), " ranks must override ", function, ".");
  if (source != 0) internal::misconfigured(function, " got source=", source, ", but the only rank is 0.");
}

}  // namespace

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
  return torch::cat(all_gather(tensor));
}

torch::Tensor Collectives::reduce_scatter(const torch::Tensor& tensor, ReduceOp op) {
  return all_reduce(tensor, op).chunk(world_size())[static_cast<size_t>(global_rank())].clone();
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
