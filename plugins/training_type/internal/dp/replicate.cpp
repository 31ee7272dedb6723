#include <levin/core/internal/text.h>
#include <levin/core/weights.h>
#include <levin/plugins/training_type/internal/dp/replicate.h>

#include <torch/csrc/autograd/custom_function.h>
#include <torch/utils.h>

#include <unordered_set>

namespace levin::internal {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

variable_list copies_on(const torch::Tensor& tensor, std::span<const torch::Device> devices) {
  variable_list copies;
  copies.reserve(devices.size() + 1);
  for (const torch::Device device : devices) {
    copies.push_back(tensor.to(device, tensor.scalar_type(), /*non_blocking=*/false, /*copy=*/true));
  }
  return copies;
}

/// One node for all copies of a parameter, so that their gradients are summed in the order of the
/// devices and not in the order in which those finish.
struct SpreadParameter : torch::autograd::Function<SpreadParameter> {
  /// The copies follow an empty tensor on the root device. The first output decides which device's
  /// thread runs a node, and on the root's this one comes after the root's own part of the pass.
  static variable_list forward(AutogradContext* context, const torch::Tensor& parameter,
                               std::span<const torch::Device> devices) {
    context->set_materialize_grads(false);
    context->saved_data["root"] = parameter.device();
    variable_list outputs = copies_on(parameter, devices);
    outputs.insert(outputs.begin(), parameter.new_empty({0}));
    return outputs;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const torch::Device root = context->saved_data["root"].toDevice();
    torch::Tensor sum;
    for (const torch::Tensor& gradient : gradients) {
      if (gradient.defined()) sum = sum.defined() ? sum + gradient.to(root) : gradient.to(root);
    }
    return {sum, torch::Tensor()};
  }
};

using Replicas = std::span<const std::shared_ptr<torch::nn::Module>>;

/// Calls `visit` with each of the root's members and the replicas' members of that name.
template <class Members, class Visit>
void pair_up(const torch::nn::Module& root, Replicas replicas, const Members& members, const Visit& visit) {
  const auto own = members(root);
  std::vector<decltype(own.values())> copies(own.size());
  for (const auto& replica : replicas) {
    const auto theirs = members(*replica);
    for (size_t i = 0; i < own.size(); ++i) {
      const auto* copy = theirs.find(own[i].key());
      if (copy == nullptr) {
        misconfigured(root.name(), " has a member '", own[i].key(), "' that its copies on the other devices ",
                      "lack. Register every layer before the run starts, or use ddp.");
      }
      copies[i].push_back(*copy);
    }
  }
  for (size_t i = 0; i < own.size(); ++i) visit(own[i].value(), copies[i]);
}

/// Copies the layers' modes, and calls `visit` with each tensor and its counterparts.
template <class Visit>
void visit_layers(const torch::nn::Module& root, Replicas replicas, const Visit& visit) {
  for (const auto& replica : replicas) {
    // This also sets the layers below, which get their own modes afterwards.
    if (replica->is_training() != root.is_training()) replica->train(root.is_training());
  }
  pair_up(root, replicas, [](const auto& layer) { return layer.named_parameters(false); }, visit);
  pair_up(root, replicas, [](const auto& layer) { return layer.named_buffers(false); }, visit);
  pair_up(
      root, replicas, [](const auto& layer) { return layer.named_children(); },
      [&](const auto& child, const auto& copies) { visit_layers(*child, copies, visit); });
}

void copy_to_replicas(const torch::Tensor& source, const variable_list& targets,
                      std::span<const torch::Device> devices) {
  for (const torch::Tensor& target : targets) {
    // The last step's edge keeps a node alive that remembers the source's old shape.
    torch::autograd::impl::set_gradient_edge(target, {});
    target.set_requires_grad(false);
  }
  const bool linked = !devices.empty() && source.requires_grad() && torch::GradMode::is_enabled();
  const variable_list outputs = linked ? SpreadParameter::apply(source, devices) : copies_on(source, devices);
  const std::span copies = std::span(outputs).last(devices.size());
  for (size_t i = 0; i < copies.size(); ++i) {
    // Layers hold their tensors in members of their own, so each must stay the same object.
    targets[i].set_data(copies[i]);
    targets[i].set_requires_grad(source.requires_grad());
    if (linked)
      torch::autograd::impl::set_gradient_edge(targets[i], torch::autograd::impl::gradient_edge(copies[i]));
  }
}

}  // namespace

void check_replica(const torch::nn::Module& root, const torch::nn::Module& replica) {
  const State own = state_dict(root);
  const State theirs = state_dict(replica);
  std::vector<std::string> different;
  for (const State& name : own.keys()) {
    const torch::Tensor tensor = own[name].as_tensor();
    const State* copy = theirs.find(name);
    if (copy == nullptr || copy->as_tensor().sizes() != tensor.sizes()) {
      different.push_back(name.as_string());
    } else if (copy->as_tensor().is_alias_of(tensor)) {
      misconfigured("The replica of ", root.name(), " shares '", name.as_string(),
                    "' with the original. Build it from new layers.");
    }
  }
  for (const State& name : theirs.keys()) {
    if (!own.contains(name)) different.push_back(name.as_string());
  }
  if (!different.empty()) {
    misconfigured("The replica of ", root.name(), " differs from the original in: ", list_names(different),
                  ". Build it with the same arguments, and with any layers that were added later.");
  }
}

void update_replicas(const torch::nn::Module& root,
                     std::span<const std::shared_ptr<torch::nn::Module>> replicas,
                     std::span<const torch::Device> devices) {
  if (replicas.empty()) return;
  std::unordered_set<const void*> done;
  visit_layers(root, replicas, [&](const torch::Tensor& source, const variable_list& targets) {
    // A tied weight is met more than once.
    if (done.insert(targets.front().unsafeGetTensorImpl()).second) copy_to_replicas(source, targets, devices);
  });
}

}  // namespace levin::internal
