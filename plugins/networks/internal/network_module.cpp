#include <levin/core/internal/text.h>
#include <levin/core/messages.h>
#include <levin/plugins/networks/internal/converted_types.h>
#include <levin/plugins/networks/internal/loose_views.h>
#include <levin/plugins/networks/internal/mode_switches.h>
#include <levin/plugins/networks/internal/network_module.h>
#include <levin/plugins/precision/autocast.h>

#include <ATen/autocast_mode.h>
#include <torch/utils.h>

#include <atomic>

namespace levin::internal {
namespace {

/// What the copies of a module share. The weights' tensors are not in it.
struct PreparedNetwork {
  Network network;
  std::string source;
  FixedModes fixed_modes;
  /// By weight.
  std::vector<torch::Dtype> exported_types;
  /// The largest floating-point parameter, whose type counts as the network's; failing that, any weight.
  std::optional<size_t> main_weight;
  /// By step.
  std::vector<std::vector<ValueId>> last_uses;
  std::vector<std::optional<size_t>> extreme_fills;
  mutable std::atomic_flag warned_of_training;
  mutable std::atomic_flag warned_of_evaluation;
};

std::vector<Call*> calls_in(Network& network) {
  std::vector<Call*> calls;
  for (NetworkStep& step : network.steps) {
    if (Call* call = std::get_if<Call>(&step.work)) calls.push_back(call);
  }
  return calls;
}

std::vector<std::vector<ValueId>> last_uses_in(const Network& network) {
  LastUses uses(network.value_count);
  for (size_t i = 0; i < network.steps.size(); ++i) {
    std::visit([&](const auto& work) { uses.note(work.arguments, i); }, network.steps[i].work);
    if (const Call* call = std::get_if<Call>(&network.steps[i].work)) uses.note(call->results, i);
  }
  for_each_value(network.signature.outputs, [&](ValueId id) { uses.keep(id); });
  return uses.by_position(network.steps.size());
}

std::optional<size_t> main_weight_of(const std::vector<NamedWeight>& weights) {
  const auto rank = [](const NamedWeight& weight) {
    return std::tuple(weight.role != NamedWeight::Role::constant, weight.tensor.is_floating_point(),
                      weight.role == NamedWeight::Role::parameter, weight.tensor.numel());
  };
  const auto best = std::ranges::max_element(weights, {}, rank);
  if (best == weights.end() || best->role == NamedWeight::Role::constant) return std::nullopt;
  return best - weights.begin();
}

class NetworkModule final : public LayerTree {
 public:
  NetworkModule(std::shared_ptr<const PreparedNetwork> prepared, std::vector<NamedWeight> weights)
      : LayerTree(prepared->network.layers, weights),
        prepared_(std::move(prepared)),
        weights_(std::move(weights)) {
    step_layers_.reserve(prepared_->network.layers.size());
    for (const NamedLayer& layer : prepared_->network.layers) step_layers_.push_back(&layer_at(layer.path));
  }

  Batch forward(const Batch& inputs) override {
    const Network& network = prepared_->network;
    Values values(network.value_count);
    bind_inputs(network.signature, inputs, values);
    warn_of_fixed_modes();
    const Placement placement = placement_for(inputs);
    bind_weights(placement, values);
    for (size_t i = 0; i < network.steps.size(); ++i) {
      try {
        run_step(i, placement, values);
      } catch (c10::Error& error) {
        const std::string& path = network.layers[network.steps[i].layer].path;
        error.add_context(
            str("in ", path.empty() ? "the network" : "layer " + path, " of ", prepared_->source));
        throw;
      }
      for (const ValueId id : prepared_->last_uses[i]) values[id] = c10::IValue();
    }
    return gather_result(network.signature, values);
  }

  void to(torch::Device device, bool non_blocking) override {
    torch::nn::Module::to(device, non_blocking);
    for (NamedWeight& weight : weights_) {
      if (weight.role == NamedWeight::Role::constant) weight.tensor = weight.tensor.to(device, non_blocking);
    }
  }
  using LayerTree::to;

 private:
  /// Where the weights are now, and in what type.
  struct Placement {
    torch::Device device = torch::kCPU;
    torch::Dtype exported_type = torch::kFloat;
    torch::Dtype type = torch::kFloat;
    bool converted = false;
    bool autocast = false;
  };

  std::shared_ptr<LayerTree> twin() const override {
    std::vector<NamedWeight> weights = weights_;
    std::unordered_map<const void*, torch::Tensor> twins;
    for (NamedWeight& weight : weights)
      weight.tensor =
          twins.try_emplace(weight.tensor.unsafeGetTensorImpl(), weight.tensor.variable_data()).first->second;
    return std::make_shared<NetworkModule>(prepared_, std::move(weights));
  }

  Placement placement_for(const Batch& inputs) const {
    Placement placement;
    if (const std::optional<size_t> main = prepared_->main_weight) {
      const torch::Tensor& weight = weights_[*main].tensor;
      placement = {weight.device(), prepared_->exported_types[*main], weight.scalar_type()};
    } else {
      inputs.for_each_tensor([&](const torch::Tensor& tensor) {
        if (!tensor.is_cpu()) placement.device = tensor.device();
      });
    }
    for (size_t i = 0; i < weights_.size() && !placement.converted; ++i)
      placement.converted = weights_[i].tensor.scalar_type() != prepared_->exported_types[i];
    placement.autocast = AutocastGuard::current(placement.device.type()).has_value();
    return placement;
  }

  void bind_weights(const Placement& placement, Values& values) const {
    for (size_t i = 0; i < weights_.size(); ++i) {
      const torch::Tensor& tensor = weights_[i].tensor;
      const bool stray =
          weights_[i].role == NamedWeight::Role::constant && tensor.device() != placement.device;
      values[i] = stray ? tensor.to(placement.device) : tensor;
    }
    values[prepared_->network.device] = placement.device;
    for (const auto& [written, id] : prepared_->network.dtypes)
      values[id] = converted_type(written, placement.exported_type, placement.type);
  }

  void run_step(size_t index, const Placement& placement, Values& values) const {
    const NetworkStep& step = prepared_->network.steps[index];
    const Call* call = std::get_if<Call>(&step.work);
    if (call == nullptr) return run_arithmetic(std::get<Arithmetic>(step.work), values);
    if (step.in_evaluation && !step_layers_[step.layer]->is_training()) call = &*step.in_evaluation;
    std::optional<Call> fitted;
    if (const std::optional<size_t>& fill = prepared_->extreme_fills[index]; fill && !step.in_evaluation)
      call = &fitted.emplace(with_fitting_fill(*call, *fill, values));

    std::optional<torch::AutoGradMode> grad;
    if (step.modes.grad) grad.emplace(*step.modes.grad);
    std::optional<AutocastGuard> autocast;
    if (const auto& block = step.modes.autocast) {
      const torch::DeviceType type = placement.device.type();
      autocast.emplace(
          type, block->enabled ? std::optional(block->dtype.value_or(at::autocast::get_autocast_dtype(type)))
                               : std::nullopt);
    }
    if (placement.converted || (placement.autocast && puts_into_first(*call))) {
      run_call_with_like_types(*call, values, static_cast<ValueId>(weights_.size()), placement.type);
    } else {
      run_call(*call, values);
    }
  }

  void warn_of_fixed_modes() const {
    const FixedModes& fixed = prepared_->fixed_modes;
    if (!is_training()) {
      if (fixed.in_evaluation.empty() || prepared_->warned_of_evaluation.test_and_set()) return;
      rank_zero_warn(
          str("eval() does not switch all of ", prepared_->source, ": ", fixed.in_evaluation,
              ", as it did when it was exported. If Python does that only in training, evaluate with a "
              "second file, exported after model.eval()."));
    } else if (!fixed.in_training.empty() && torch::GradMode::is_enabled() &&
               !prepared_->warned_of_training.test_and_set()) {
      rank_zero_warn(str(
          prepared_->source,
          " was exported in evaluation mode, and has lost what it does only in training: ", fixed.in_training,
          "; code under `if self.training` is gone. Export it after model.train(), or call "
          "eval() on the imported module if this is what you want."));
    }
  }

  std::shared_ptr<const PreparedNetwork> prepared_;
  std::vector<NamedWeight> weights_;
  std::vector<const torch::nn::Module*> step_layers_;
};

}  // namespace

std::shared_ptr<ImportedModule> make_network_module(Network network, std::string source) {
  const auto prepared = std::make_shared<PreparedNetwork>();
  prepared->source = std::move(source);
  loosen_views(calls_in(network), network.value_count);
  prepared->fixed_modes = add_mode_switches(network);
  prepared->main_weight = main_weight_of(network.weights);
  prepared->last_uses = last_uses_in(network);
  prepared->exported_types.reserve(network.weights.size());
  for (const NamedWeight& weight : network.weights)
    prepared->exported_types.push_back(weight.tensor.scalar_type());
  prepared->extreme_fills.reserve(network.steps.size());
  for (const NetworkStep& step : network.steps) {
    const Call* call = std::get_if<Call>(&step.work);
    prepared->extreme_fills.push_back(call == nullptr ? std::nullopt : find_extreme_fill(*call));
  }
  std::vector<NamedWeight> weights = std::exchange(network.weights, {});
  prepared->network = std::move(network);
  return std::make_shared<NetworkModule>(prepared, std::move(weights));
}

}  // namespace levin::internal
