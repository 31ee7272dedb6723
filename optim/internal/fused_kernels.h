#pragma once

#include <levin/optim/fused_optimizer.h>
#include <levin/optim/internal/stock_algorithms.h>

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/optim/adam.h>

#include <array>
#include <memory>
#include <vector>

namespace levin::internal {

/// Python's options that LibTorch's structs lack.
struct ExtraOptions {
  bool decoupled_weight_decay = false;
  bool maximize = false;
  std::optional<std::string> name;
};

/// The options of a fused optimizer's group. Code that expects LibTorch's `Base` works on them.
template <class Base>
struct FusedOptions final : Base, ExtraOptions, optim::FieldOwner {
  FusedOptions(const Base& base, ExtraOptions extra) : Base(base), ExtraOptions(std::move(extra)) {}
  std::unique_ptr<GroupOptions> clone() const override { return std::make_unique<FusedOptions>(*this); }
  optim::Fields fields() override {
    constexpr auto kOptional = optim::Field::Role::optional;
    optim::Fields all = libtorch_fields(*this);
    all.insert(all.end(), {{"maximize", &maximize, kOptional}, {"name", &name, kOptional}});
    if (std::is_same_v<Base, torch::optim::AdamOptions>)
      all.push_back({"decoupled_weight_decay", &decoupled_weight_decay, kOptional});
    return all;
  }
};

/// Each starts without groups. `defaults` is a FusedOptions of the algorithm's options.
std::shared_ptr<optim::FusedOptimizer> make_fused_sgd(std::unique_ptr<GroupOptions> defaults);
std::shared_ptr<optim::FusedOptimizer> make_fused_adam(std::unique_ptr<GroupOptions> defaults);

/// The tensors of one kernel call: real, of one device and type, and laid out alike row by row.
struct KernelCall {
  /// False where ordinary operators must stand in for the fused kernel.
  bool fused = false;
  /// SGD's momentum starts from these gradients.
  bool first_step = false;
  std::vector<torch::Tensor> parameters;
  std::vector<torch::Tensor> gradients;
  std::array<std::vector<torch::Tensor>, 3> moments;
  std::vector<torch::Tensor> steps;

  torch::Device device() const { return parameters[0].device(); }
};

/// Sorts one group's parameters into kernel calls.
class KernelCalls {
 public:
  explicit KernelCalls(size_t most_parameters) : most_parameters_(most_parameters) {}

  /// Adds the parameter and its gradient to the call that suits them, for the caller to add the state.
  KernelCall& add(const torch::Tensor& parameter, bool fused, bool first_step = false);
  /// Appends `moment` to the call's list `index`. An undefined one starts at zero.
  void add_moment(KernelCall& call, size_t index, torch::Tensor& moment,
                  const torch::Tensor& parameter) const;

  /// Calls `function(call, found_inf)` for each, with `found_inf` on the call's device. A call that
  /// is not fused gets no `found_inf`: it is made or left out here, after a host read.
  template <class Function>
  void run(const torch::Tensor& found_inf, Function function) const {
    for (const KernelCall& call : calls_) {
      if (call.fused) {
        const at::AutoDispatchBelowADInplaceOrView no_bookkeeping;
        function(call, found_inf.defined() ? std::optional(found_inf.to(call.device())) : std::nullopt);
        // Lets autograd notice a graph that saved the old weights.
        for (const torch::Tensor& parameter : call.parameters)
          parameter.unsafeGetTensorImpl()->bump_version();
      } else if (!found_inf.defined() || found_inf.item<float>() == 0) {
        function(call, std::optional<torch::Tensor>());
      }
    }
  }

 private:
  size_t most_parameters_;
  std::vector<KernelCall> calls_;
};

/// Whether `kernel` exists for the parameter's device, and can walk its memory.
bool can_fuse(const c10::OperatorHandle& kernel, const torch::Tensor& parameter);

/// A group's extra options, which are the optimizer's if the group was added with LibTorch's alone.
const ExtraOptions& extra_options(const GroupOptions& group, const GroupOptions& defaults);

}  // namespace levin::internal
