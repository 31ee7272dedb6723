#pragma once

#include <torch/types.h>

#include <concepts>
#include <functional>
#include <type_traits>
#include <utility>
#include <vector>

namespace levin {

namespace internal {
using CheckpointedFunction = std::function<std::vector<torch::Tensor>(const std::vector<torch::Tensor>&)>;
std::vector<torch::Tensor> call_checkpointed(CheckpointedFunction function,
                                             const std::vector<torch::Tensor>& inputs);
}  // namespace internal

/// Returns `function(inputs)`, a vector of tensors, without keeping its activations: the backward pass
/// calls it again, with the same random numbers and autocast mode. Gradients reach every tensor that it
/// uses, whether an input or not, once each, so it works under ddp and with `torch::autograd::grad`.
///
/// `function` outlives this call, so it must capture no local by reference. It must do the same both
/// times and leave its inputs unchanged. A batch norm inside it updates its statistics twice.
template <class Function>
std::vector<torch::Tensor> activation_checkpoint(Function function,
                                                 const std::vector<torch::Tensor>& inputs) {
  return internal::call_checkpointed(std::move(function), inputs);
}

/// The same for a function of tensors that returns one tensor or a vector of them:
/// `activation_checkpoint([this](auto x) { return block->forward(x); }, x)`.
template <class Function, std::same_as<torch::Tensor>... Inputs>
auto activation_checkpoint(Function function, const Inputs&... inputs) {
  using Tensors = std::vector<torch::Tensor>;
  constexpr bool kReturnsOne = std::same_as<std::invoke_result_t<Function&, const Inputs&...>, torch::Tensor>;
  auto unpacking = [call = std::move(function)]([[maybe_unused]] const Tensors& all) mutable {
    return [&]<size_t... Index>(std::index_sequence<Index...>) {
      return Tensors{call(all[Index]...)};
    }(std::index_sequence_for<Inputs...>());
  };
  Tensors outputs = internal::call_checkpointed(std::move(unpacking), Tensors{inputs...});
  if constexpr (kReturnsOne) {
    return outputs[0];
  } else {
    return outputs;
  }
}

}  // namespace levin
