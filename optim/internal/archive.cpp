#include <levin/core/errors.h>
#include <levin/core/internal/text.h>
#include <levin/core/messages.h>
#include <levin/optim/algorithm.h>
#include <levin/optim/gradients.h>
#include <levin/optim/internal/archive.h>

#include <c10/util/ScopeExit.h>
#include <c10/util/Type.h>
#include <torch/optim.h>

#include <algorithm>
#include <mutex>
#include <set>
#include <sstream>

namespace levin::internal {
namespace {

State from_ivalue(const c10::IValue& value) {
  if (value.isNone()) return {};
  if (value.isBool()) return value.toBool();
  if (value.isInt()) return value.toInt();
  if (value.isDouble()) return value.toDouble();
  if (value.isString()) return value.toStringRef();
  if (value.isTensor()) return value.toTensor();
  if (!value.isTuple() && !value.isList()) {
    throw CheckpointError(str("An optimizer's save() wrote a ", value.tagKind(), ", which a checkpoint ",
                              "cannot hold. Write numbers, text, tensors, lists and archives."));
  }
  State items = value.isTuple() ? State::tuple() : State::list();
  for (const c10::IValue& item :
       value.isTuple() ? value.toTupleRef().elements().vec() : value.toListRef().vec()) {
    items.push_back(from_ivalue(item));
  }
  return items;
}

c10::IValue to_ivalue(const State& value) {
  if (value.is_none()) return {};
  if (value.kind() == State::Kind::boolean) return value.as_bool();
  if (value.kind() == State::Kind::integer) return value.as_int();
  if (value.is_number()) return value.as_double();
  if (value.is_string()) return value.as_string();
  if (value.is_tensor()) return value.as_tensor();
  if (!value.is_sequence())
    throw CheckpointError("An optimizer's saved archive holds an unknown kind of value.");
  std::vector<c10::IValue> items;
  items.reserve(value.size());
  for (const State& item : value.values()) items.push_back(to_ivalue(item));
  if (value.kind() == State::Kind::tuple) return c10::ivalue::Tuple::create(std::move(items));
  c10::TypePtr type = c10::IntType::get();
  if (!items.empty()) type = items[0].isTensor() ? c10::TensorType::get() : items[0].type();
  c10::impl::GenericList list(type);
  for (c10::IValue& item : items) list.push_back(std::move(item));
  return list;
}

// Keys become names in the archive's TorchScript, so they must not be able to spell anything else.
bool is_plain_key(const State& key) {
  return key.is_string() && !key.as_string().empty() && std::ranges::all_of(key.as_string(), [](char c) {
           return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
                  std::string_view("_-./").find(c) != std::string_view::npos;
         });
}

void check_key(const State& key) {
  if (is_plain_key(key)) return;
  throw CheckpointError(str("An optimizer's archive has the key ", str(key).substr(0, 80),
                            ". Keys may hold letters, digits and the signs _ - . / alone."));
}

torch::serialize::InputArchive reopen(torch::serialize::OutputArchive& written,
                                      std::optional<torch::Device> device) {
  std::stringstream bytes;
  written.save_to(bytes);
  torch::serialize::InputArchive archive;
  archive.load_from(bytes, device);
  return archive;
}

std::string class_name(const torch::optim::Optimizer& optimizer) {
  return c10::demangle(typeid(optimizer).name());
}

void warn_once(const torch::optim::Optimizer& optimizer, std::string_view remedy) {
  static std::mutex mutex;
  static std::set<std::string> warned;
  if (const std::lock_guard lock(mutex); !warned.insert(class_name(optimizer)).second) return;
  const optim::Algorithm* base = optim::algorithm_of(optimizer);
  rank_zero_warn(str("Checkpoints leave out what ", class_name(optimizer), " keeps",
                     base ? " beyond the state of " + base->name() : "",
                     ", so a resumed run starts that anew. ", remedy));
}

template <class... Classes>
bool is_exactly(const torch::optim::Optimizer& optimizer) {
  return ((typeid(optimizer) == typeid(Classes)) || ...);
}

// Whether `values` are just what the `save` of LibTorch's class writes.
bool is_stock_archive(const State& values, const optim::Algorithm& algorithm) {
  if (values.keys() != std::vector<State>{"pytorch_version", "state", "param_groups"}) return false;
  const auto state = algorithm.new_state();
  const State known = fields_to_dict(optim::fields_of(*state));
  return std::ranges::all_of(values["state"].values(), [&](const State& entry) {
    return std::ranges::all_of(entry.keys(), [&](const State& key) { return known.contains(key); });
  });
}

}  // namespace

State read_archive(torch::serialize::InputArchive& archive) {
  State values = State::dict();
  for (const std::string& key : archive.keys()) {
    check_key(key);
    if (torch::serialize::InputArchive nested; archive.try_read(key, nested)) {
      values.set(key, read_archive(nested));
    } else {
      c10::IValue value;
      archive.read(key, value);
      values.set(key, from_ivalue(value));
    }
  }
  return values;
}

void write_archive(const State& values, torch::serialize::OutputArchive& archive) {
  for (const State& key : values.keys()) {
    check_key(key);
    if (values[key].is_dict()) {
      torch::serialize::OutputArchive nested(archive.compilation_unit());
      write_archive(values[key], nested);
      archive.write(key.as_string(), nested);
    } else {
      archive.write(key.as_string(), to_ivalue(values[key]));
    }
  }
}

bool may_hide_state(const torch::optim::Optimizer& optimizer) {
  using namespace torch::optim;
  return optim::algorithm_of(optimizer) == nullptr ||
         !(dynamic_cast<const optim::Algorithm*>(&optimizer) ||
           dynamic_cast<const optim::FieldOwner*>(&optimizer) ||
           is_exactly<SGD, Adam, AdamW, Adagrad, RMSprop, LBFGS>(optimizer));
}

State hidden_state(const torch::optim::Optimizer& optimizer) {
  if (!may_hide_state(optimizer)) return {};
  torch::serialize::OutputArchive written(std::make_shared<torch::jit::CompilationUnit>());
  optimizer.save(written);
  auto archive = reopen(written, torch::kCPU);
  const optim::Algorithm* base = optim::algorithm_of(optimizer);
  try {
    State values = read_archive(archive);
    return values.size() == 0 || (base && is_stock_archive(values, *base)) ? State() : values;
  } catch (const CheckpointError& error) {
    // The base's state is still worth a checkpoint.
    if (base == nullptr) throw;
    warn_once(optimizer, error.what());
    return {};
  }
}

void load_hidden_state(torch::optim::Optimizer& optimizer, const State& values) {
  auto& states = optimizer.state();
  std::remove_reference_t<decltype(states)> before;
  if (optim::algorithm_of(optimizer) != nullptr) before.swap(states);
  // An override need not load its base's state, and LibTorch's own `load` loses that of a tied weight.
  const auto fill_gaps = c10::make_scope_exit([&] {
    for (auto& [key, state] : before) {
      if (!states[key]) states[key] = std::move(state);
    }
  });
  try {
    torch::serialize::OutputArchive written(std::make_shared<torch::jit::CompilationUnit>());
    write_archive(values, written);
    auto archive = reopen(written, first_device(optimizer));
    optimizer.load(archive);
  } catch (const c10::Error& error) {
    throw CheckpointError(str(class_name(optimizer), " could not load its saved state: ", message_of(error)));
  }
}

void move_hidden_state(torch::optim::Optimizer& optimizer) {
  if (const State values = hidden_state(optimizer); !values.is_none()) load_hidden_state(optimizer, values);
}

void check_hidden_state(const torch::optim::Optimizer& optimizer) {
  try {
    if (hidden_state(optimizer).is_none()) warn_of_lost_state(optimizer);
  } catch (const std::exception& error) {
    rank_zero_warn(str("The state of ", class_name(optimizer), " cannot be saved. ", message_of(error)));
  }
}

void warn_of_lost_state(const torch::optim::Optimizer& optimizer) {
  const bool names_all = dynamic_cast<const optim::FieldOwner*>(&optimizer) && optimizer.state().empty();
  if (names_all || !may_hide_state(optimizer)) return;
  warn_once(
      optimizer,
      "Override its save and load, or name what it keeps with optim::FieldOwner, which may be nothing.");
}

torch::Device first_device(const torch::optim::Optimizer& optimizer) {
  const std::vector<torch::Tensor> parameters = optim::parameters_of(optimizer);
  return parameters.empty() ? torch::kCPU : parameters[0].device();
}

}  // namespace levin::internal
