#include <levin/core/errors.h>
#include <levin/core/internal/text.h>
#include <levin/core/state.h>

#include <cmath>
#include <map>
#include <ostream>

namespace levin {
namespace {

using DictKey = std::variant<int64_t, std::string>;

std::optional<DictKey> dict_key(const State& key) {
  if (key.is_string()) return key.as_string();
  if (key.kind() == State::Kind::integer) return key.as_int();
  return std::nullopt;
}

// For error messages, which must stay short whatever a file holds.
std::string brief(const State& state) {
  if (state.is_dict()) return internal::str("a dict of ", state.size(), " entries");
  if (state.is_sequence()) return internal::str("a list of ", state.size(), " entries");
  return internal::str(state).substr(0, 80);
}

}  // namespace

struct State::Items {
  std::vector<State> values;
  std::vector<State> keys;
  std::map<DictKey, size_t> positions;
};

State::State(double value) : kind_(Kind::real), scalar_(value) {}
State::State(const char* text) : State(std::string(text)) {}
State::State(std::string text) : kind_(Kind::string), scalar_(std::move(text)) {}
State::State(std::string_view text) : State(std::string(text)) {}

State::State(torch::Tensor tensor) {
  if (!tensor.defined()) return;
  kind_ = Kind::tensor;
  scalar_ = std::move(tensor);
}

State State::container(Kind kind, std::vector<State> values) {
  State state;
  state.kind_ = kind;
  state.own_items().values = std::move(values);
  return state;
}

State State::list(std::vector<State> items) { return container(Kind::list, std::move(items)); }
State State::tuple(std::vector<State> items) { return container(Kind::tuple, std::move(items)); }

State State::dict(std::vector<std::pair<State, State>> items) {
  State state = container(Kind::dict, {});
  for (auto& [key, value] : items) state.set(std::move(key), std::move(value));
  return state;
}

State State::opaque(std::string type_name, State contents) {
  State state = container(Kind::opaque, {});
  state.items_->values.push_back(std::move(contents));
  state.scalar_ = std::move(type_name);
  return state;
}

State::Items& State::own_items() {
  if (!items_) items_ = std::make_shared<Items>();
  if (items_.use_count() > 1) items_ = std::make_shared<Items>(*items_);
  return *items_;
}

void State::refuse(std::string_view wanted) const {
  throw CheckpointError(
      internal::str("Expected ", wanted, " in the saved state, but found ", brief(*this), "."));
}

bool State::as_bool() const {
  if (const auto* value = std::get_if<bool>(&scalar_)) return *value;
  if (kind_ == Kind::integer && (as_int() == 0 || as_int() == 1)) return as_int() == 1;
  refuse("true or false");
}

int64_t State::as_int() const {
  if (const auto* value = std::get_if<int64_t>(&scalar_)) return *value;
  if (kind_ == Kind::real || (is_tensor() && as_tensor().numel() == 1)) {
    if (is_tensor() && !as_tensor().is_floating_point()) return as_tensor().item<int64_t>();
    const double value = as_double();
    if (value == std::floor(value) && std::abs(value) < 0x1p63) return static_cast<int64_t>(value);
  }
  refuse("a whole number");
}

double State::as_double() const {
  if (const auto* value = std::get_if<double>(&scalar_)) return *value;
  if (const auto* value = std::get_if<int64_t>(&scalar_)) return static_cast<double>(*value);
  if (is_tensor() && as_tensor().numel() == 1) return as_tensor().item<double>();
  refuse("a number");
}

const std::string& State::as_string() const {
  if (const auto* value = std::get_if<std::string>(&scalar_)) return *value;
  refuse("text");
}

const torch::Tensor& State::as_tensor() const {
  if (const auto* value = std::get_if<torch::Tensor>(&scalar_)) return *value;
  refuse("a tensor");
}

const std::vector<State>& State::keys() const {
  static const std::vector<State> none;
  return items_ ? items_->keys : none;
}

const std::vector<State>& State::values() const {
  static const std::vector<State> none;
  return items_ ? items_->values : none;
}

const State* State::find(const State& key) const {
  if (is_sequence() && key.kind_ == Kind::integer) {
    const auto position = static_cast<size_t>(key.as_int());
    return position < size() ? &items_->values[position] : nullptr;
  }
  const auto wanted = dict_key(key);
  if (!is_dict() || !wanted) return nullptr;
  const auto found = items_->positions.find(*wanted);
  return found == items_->positions.end() ? nullptr : &items_->values[found->second];
}

const State& State::at(const State& key) const {
  if (const State* found = find(key)) return *found;
  if (!is_dict()) refuse(internal::str("an entry ", brief(key)));
  std::vector<std::string> names;
  for (const State& known : keys()) names.push_back(brief(known));
  throw CheckpointError(internal::str("The saved state has no entry ", brief(key),
                                      ". It has: ", internal::list_names(names), "."));
}

void State::set(State key, State value) {
  if (is_none()) kind_ = Kind::dict;
  if (is_sequence() && contains(key)) {
    own_items().values[key.as_int()] = std::move(value);
    return;
  }
  if (!is_dict()) refuse("a dict");
  auto wanted = dict_key(key);
  if (!wanted) key.refuse("text or a whole number as a key");
  Items& items = own_items();
  const auto [position, added] = items.positions.try_emplace(std::move(*wanted), items.values.size());
  if (added) {
    items.keys.push_back(std::move(key));
    items.values.push_back(std::move(value));
  } else {
    items.values[position->second] = std::move(value);
  }
}

void State::erase(const State& key) {
  if (!is_dict() || !contains(key)) return;
  State rest = dict();
  for (size_t i = 0; i < size(); ++i) {
    if (keys()[i] != key) rest.set(keys()[i], values()[i]);
  }
  *this = std::move(rest);
}

void State::push_back(State value) {
  if (is_none()) kind_ = Kind::list;
  if (!is_sequence()) refuse("a list");
  own_items().values.push_back(std::move(value));
}

State State::map_tensors(const std::function<torch::Tensor(const torch::Tensor&)>& function) const {
  if (is_tensor()) return function(as_tensor());
  State mapped = *this;
  if (items_) {
    for (State& value : mapped.own_items().values) value = value.map_tensors(function);
  }
  return mapped;
}

bool operator==(const State& left, const State& right) {
  if (left.kind_ != right.kind_) return false;
  switch (left.kind_) {
    case State::Kind::boolean:
      return left.as_bool() == right.as_bool();
    case State::Kind::integer:
      return left.as_int() == right.as_int();
    case State::Kind::real:
      return left.as_double() == right.as_double();
    case State::Kind::tensor:
      return left.as_tensor().scalar_type() == right.as_tensor().scalar_type() &&
             left.as_tensor().cpu().equal(right.as_tensor().cpu());
    case State::Kind::string:
    case State::Kind::opaque:
      return left.as_string() == right.as_string() && left.values() == right.values();
    default:
      return left.keys() == right.keys() && left.values() == right.values();
  }
}

std::ostream& operator<<(std::ostream& stream, const State& state) {
  switch (state.kind_) {
    case State::Kind::none:
      return stream << "None";
    case State::Kind::boolean:
      return stream << (state.as_bool() ? "True" : "False");
    case State::Kind::integer:
      return stream << state.as_int();
    case State::Kind::real:
      return stream << state.as_double();
    case State::Kind::string:
      return stream << '\'' << state.as_string() << '\'';
    case State::Kind::tensor:
      return stream << state.as_tensor().scalar_type() << state.as_tensor().sizes();
    case State::Kind::opaque:
      return stream << '<' << state.as_string() << '>';
    case State::Kind::list:
      return stream << '[' << internal::join(state.values()) << ']';
    case State::Kind::tuple:
      return stream << '(' << internal::join(state.values()) << ')';
    case State::Kind::dict:
      stream << '{';
      for (size_t i = 0; i < state.size(); ++i) {
        stream << (i > 0 ? ", " : "") << state.keys()[i] << ": " << state.values()[i];
      }
      return stream << '}';
  }
  return stream;
}

}  // namespace levin
