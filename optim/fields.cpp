#include <levin/core/errors.h>
#include <levin/core/internal/text.h>
#include <levin/optim/fields.h>

namespace levin::optim {
namespace {

template <class T>
State to_saved(const T& value) {
  return State(value);
}
State to_saved(const Betas& betas) { return State::tuple({std::get<0>(betas), std::get<1>(betas)}); }
State to_saved(const std::deque<torch::Tensor>& items) { return State::list({items.begin(), items.end()}); }

void from_saved(const State& saved, bool& value) { value = saved.as_bool(); }
void from_saved(const State& saved, int64_t& value) { value = saved.as_int(); }
void from_saved(const State& saved, double& value) { value = saved.as_double(); }
void from_saved(const State& saved, std::string& value) { value = saved.as_string(); }
void from_saved(const State& saved, State& value) { value = saved; }

void from_saved(const State& saved, Betas& betas) {
  if (!saved.is_sequence() || saved.size() != 2) throw CheckpointError("Expected a pair of numbers.");
  betas = {saved[0].as_double(), saved[1].as_double()};
}

void from_saved(const State& saved, torch::Tensor& value) {
  if (saved.is_none()) {
    value.reset();
  } else {
    // Python's LBFGS, and older versions of its Adam, keep plain numbers in some of these places.
    value = saved.is_number() ? torch::scalar_tensor(saved.as_double(), torch::kFloat64) : saved.as_tensor();
  }
}

template <class Sequence>
  requires requires(Sequence items) { items.emplace_back(); }
void from_saved(const State& saved, Sequence& items) {
  if (!saved.is_sequence()) throw CheckpointError("Expected a list.");
  Sequence loaded(saved.size());
  for (size_t i = 0; i < loaded.size(); ++i) from_saved(saved[i], loaded[i]);
  items = std::move(loaded);
}

template <class T>
void from_saved(const State& saved, std::optional<T>& value) {
  if (saved.is_none()) {
    value.reset();
  } else {
    from_saved(saved, value.emplace());
  }
}

}  // namespace

State Field::get() const {
  return std::visit([](const auto* value) { return to_saved(*value); }, variable);
}

void Field::set(const State& value) const {
  try {
    std::visit([&](auto* target) { from_saved(value, *target); }, variable);
  } catch (const CheckpointError& error) {
    throw CheckpointError(internal::str("The saved '", name, "' is not usable. ", error.what()));
  }
}

State fields_to_dict(const Fields& fields) {
  State dict = State::dict();
  for (const Field& field : fields) dict.set(field.name, field.get());
  return dict;
}

void load_fields(const Fields& fields, const State& saved, std::string_view owner) {
  for (const Field& field : fields) {
    if (const State* value = saved.find(field.name)) {
      field.set(*value);
    } else if (field.role == Field::Role::required) {
      throw CheckpointError(
          internal::str("The saved state has no '", field.name, "', so it is not that of ", owner,
                        ". Configure what the run was saved with, or load its weights alone."));
    }
  }
}

}  // namespace levin::optim
