#include <levin/core/errors.h>
#include <levin/core/internal/text.h>
#include <levin/optim/internal/archive.h>

#include <algorithm>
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

State save_through_archive(const torch::optim::Optimizer& optimizer) {
  torch::serialize::OutputArchive written(std::make_shared<torch::jit::CompilationUnit>());
  optimizer.save(written);
  auto archive = reopen(written, torch::kCPU);
  return read_archive(archive);
}

void load_through_archive(torch::optim::Optimizer& optimizer, const State& values, torch::Device device) {
  torch::serialize::OutputArchive written(std::make_shared<torch::jit::CompilationUnit>());
  write_archive(values, written);
  auto archive = reopen(written, device);
  optimizer.load(archive);
}

}  // namespace levin::internal
