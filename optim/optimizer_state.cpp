#include <levin/core/internal/text.h>
#include <levin/core/messages.h>
#include <levin/optim/gradients.h>
#include <levin/optim/internal/archive.h>
#include <levin/optim/internal/group_notes.h>
#include <levin/optim/internal/layout.h>
#include <levin/optim/internal/saved_optimizer.h>
#include <levin/optim/optimizer_state.h>
#include <levin/optim/optimizers.h>

#include <c10/util/Type.h>
#include <torch/utils.h>

namespace levin::optim {
namespace {

State saved_entry(internal::ParamState& state) {
  State entry = State::dict();
  for (const Field& field : fields_of(state)) {
    State value = field.get();
    if (field.name == "step") {
      // A copy, since Levin's Adam counts in place; on the host, where Python's keeps it.
      value = value.is_tensor() ? value.as_tensor().to(torch::kCPU, torch::kFloat32, false, true)
                                : torch::scalar_tensor(value.as_double(), torch::kFloat32);
    }
    if (!value.is_none()) entry.set(field.name, std::move(value));
  }
  return entry;
}

State saved_options(const torch::optim::Optimizer& optimizer, size_t group, const Algorithm* algorithm) {
  State options = State::dict();
  try {
    options = group_options(optimizer, group);
  } catch (const c10::Error&) {
    // Options of the user's own need not override get_lr.
    if (algorithm != nullptr) throw;
  }
  const State implied = algorithm ? algorithm->implied_options() : State();
  for (const State& key : implied.keys()) {
    if (!options.contains(key)) options.set(key, implied[key]);
  }
  if (const auto notes = internal::GroupNotes::find(optimizer)) {
    for (const auto& [key, value] : notes->of(group)) options.set(key, value);
  }
  return options;
}

torch::Dtype state_dtype(const Field& field, const torch::Tensor& tensor, const torch::Tensor& parameter) {
  if (field.keeps_type || c10::isIntegralType(tensor.scalar_type(), true)) return tensor.scalar_type();
  const bool may_be_a_masters = tensor.scalar_type() == torch::kFloat32 && parameter.element_size() == 2;
  return may_be_a_masters ? torch::kFloat32 : parameter.scalar_type();
}

void lay_out(internal::ParamState& state, const torch::Tensor& parameter, bool copy) {
  for (const Field& field : fields_of(state)) {
    field.set(field.get().map_tensors([&](const torch::Tensor& tensor) {
      if (field.name == "step")
        return tensor.to(parameter.device(), torch::kFloat32, false, copy).reshape({});
      const torch::Dtype dtype = state_dtype(field, tensor, parameter);
      if (field.role != Field::Role::moment) return tensor.to(parameter.device(), dtype, false, copy);
      const bool stays = !copy && internal::has_layout(tensor, parameter, dtype);
      return stays ? tensor : internal::copy_with_layout(tensor, parameter, dtype);
    }));
  }
}

State on_device(const State& values, torch::Device device, bool copy) {
  return values.map_tensors([&](const torch::Tensor& tensor) { return tensor.to(device, false, copy); });
}

void load_own_fields(torch::optim::Optimizer& optimizer, const State& saved) {
  const Fields fields = internal::own_fields(optimizer);
  const State* values = saved.find(internal::kFieldsKey);
  const State before = fields_to_dict(fields);
  try {
    load_fields(fields, values ? on_device(*values, internal::first_device(optimizer), true) : State(),
                "this optimizer");
  } catch (const CheckpointError&) {
    load_fields(fields, before, "this optimizer");
    throw;
  }
}

}  // namespace

State state_dict(const torch::optim::Optimizer& optimizer, const ParameterNamer& namer) {
  const Algorithm* algorithm = algorithm_of(optimizer);
  const std::vector<std::string> names = internal::parameter_names(optimizer, namer);
  State entries = State::dict();
  State groups = State::list();
  size_t id = 0;
  for (size_t g = 0; g < optimizer.param_groups().size(); ++g) {
    State ids = State::list();
    State group_names = State::list();
    for (const torch::Tensor& parameter : internal::distinct(optimizer.param_groups()[g].params())) {
      const auto state = optimizer.state().find(state_key(parameter));
      if (algorithm != nullptr && state != optimizer.state().end()) {
        entries.set(id, saved_entry(*state->second));
      }
      if (!names.empty()) group_names.push_back(names.at(id));
      ids.push_back(id++);
    }
    State group = saved_options(optimizer, g, algorithm);
    group.set("params", std::move(ids));
    if (!names.empty()) group.set("param_names", std::move(group_names));
    groups.push_back(std::move(group));
  }
  State saved = State::dict({{"state", std::move(entries)}, {"param_groups", std::move(groups)}});
  const State hidden = internal::hidden_state(optimizer);
  if (hidden.is_none()) internal::warn_of_lost_state(optimizer);
  if (algorithm == nullptr || !hidden.is_none()) saved.set(internal::kArchiveKey, hidden);
  if (const Fields own = internal::own_fields(optimizer); !own.empty())
    saved.set(internal::kFieldsKey, fields_to_dict(own));
  return saved;
}

void check_state_dict(const torch::optim::Optimizer& optimizer, const State& state,
                      const ParameterNamer& namer) {
  const internal::SavedOptimizer checked(optimizer, state, namer);
}

void load_state_dict(torch::optim::Optimizer& optimizer, const State& state, const ParameterNamer& namer) {
  internal::SavedOptimizer saved(optimizer, state, namer);
  load_own_fields(optimizer, state);
  if (algorithm_of(optimizer) != nullptr) {
    const torch::NoGradGuard no_grad;
    // The old state goes first, so that the device never holds both.
    optimizer.state().clear();
    for (auto& [parameter, entry] : saved.states) {
      lay_out(*entry, parameter, true);
      optimizer.state()[state_key(parameter)] = std::move(entry);
    }
  }
  if (const State* hidden = state.find(internal::kArchiveKey); hidden && !hidden->is_none()) {
    internal::load_hidden_state(optimizer, *hidden);
    move_state(optimizer);
  } else if (hidden ? internal::own_fields(optimizer).empty()
                    : !internal::hidden_state(optimizer).is_none()) {
    rank_zero_warn(internal::str("The own state of ", c10::demangle(typeid(optimizer).name()),
                                 " was not saved, and starts anew."));
  }
  const auto notes = internal::GroupNotes::find(optimizer);
  for (size_t g = 0; g < saved.groups.size(); ++g) {
    auto& options = optimizer.param_groups()[g].options();
    const State& values = saved.groups[g].options;
    const Fields fields = fields_of(options);
    load_fields(fields, values, "this optimizer");
    if (fields.empty() && values.contains("lr")) options.set_lr(values["lr"].as_double());
    if (!notes) continue;
    for (const auto& [key, value] : saved.groups[g].notes) notes->of(g)[key] = value;
  }
  internal::add_missing_state(optimizer);
}

void move_state(torch::optim::Optimizer& optimizer) {
  const torch::NoGradGuard no_grad;
  for (const torch::Tensor& parameter : parameters_of(optimizer)) {
    const auto state = optimizer.state().find(state_key(parameter));
    if (state != optimizer.state().end() && state->second) lay_out(*state->second, parameter, false);
  }
  for (const Field& field : internal::own_fields(optimizer))
    field.set(on_device(field.get(), internal::first_device(optimizer), false));
}

}  // namespace levin::optim
