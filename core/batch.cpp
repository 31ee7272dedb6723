#include <levin/core/batch.h>
#include <levin/core/internal/text.h>

#include <c10/util/Type.h>

#include <algorithm>

namespace levin {

using internal::misconfigured;

struct Batch::Node {
  enum class Kind { list, dict, value };

  Kind kind;
  std::vector<Batch> items = {};
  std::vector<std::string> keys = {};
  std::any value = {};
  Mover mover = nullptr;
};

Batch::Batch(torch::Tensor tensor) : tensor_(std::move(tensor)) {}

Batch::Batch(std::initializer_list<torch::Tensor> tensors)
    : Batch(list(std::vector<Batch>(tensors.begin(), tensors.end()))) {}

Batch Batch::list(std::vector<Batch> items) {
  Batch batch;
  batch.node_ = std::make_shared<Node>(Node{.kind = Node::Kind::list, .items = std::move(items)});
  return batch;
}

Batch Batch::dict(std::vector<std::pair<std::string, Batch>> items) {
  Node node{.kind = Node::Kind::dict};
  for (auto& [key, item] : items) {
    if (std::ranges::find(node.keys, key) != node.keys.end()) {
      misconfigured("Batch::dict got the key '", key, "' twice.");
    }
    node.keys.push_back(std::move(key));
    node.items.push_back(std::move(item));
  }
  Batch batch;
  batch.node_ = std::make_shared<Node>(std::move(node));
  return batch;
}

Batch Batch::wrap(std::any value, Mover mover) {
  Batch batch;
  batch.node_ =
      std::make_shared<Node>(Node{.kind = Node::Kind::value, .value = std::move(value), .mover = mover});
  return batch;
}

const std::any* Batch::wrapped() const { return is_value() ? &node_->value : nullptr; }

void Batch::refuse_type(const std::type_info& wanted) const {
  misconfigured("Asked a batch for a ", c10::demangle(wanted.name()), ", but it is ", describe(), ".");
}

bool Batch::is_list() const { return node_ && node_->kind == Node::Kind::list; }
bool Batch::is_dict() const { return node_ && node_->kind == Node::Kind::dict; }
bool Batch::is_value() const { return node_ && node_->kind == Node::Kind::value; }
size_t Batch::size() const { return values().size(); }
bool Batch::contains(std::string_view key) const { return std::ranges::find(keys(), key) != keys().end(); }

const std::vector<std::string>& Batch::keys() const {
  static const std::vector<std::string> none;
  return node_ ? node_->keys : none;
}

const std::vector<Batch>& Batch::values() const {
  static const std::vector<Batch> none;
  return node_ ? node_->items : none;
}

torch::Tensor Batch::operator[](size_t index) const { return at(index).tensor(); }
torch::Tensor Batch::operator[](std::string_view key) const { return at(key).tensor(); }

torch::Tensor Batch::tensor() const {
  if (!is_tensor()) misconfigured("Asked a batch for its tensor, but it is ", describe(), ".");
  return tensor_;
}

Batch Batch::at(size_t index) const {
  if (index >= size()) {
    misconfigured("Asked a batch for entry ", index, ", but it is ", describe(), ".",
                  is_tensor() ? " Use batch.tensor()." : "");
  }
  return node_->items[index];
}

Batch Batch::at(std::string_view key) const {
  const auto found = std::ranges::find(keys(), key);
  if (found == keys().end()) misconfigured("Asked a batch for '", key, "', but it is ", describe(), ".");
  return node_->items[found - keys().begin()];
}

void Batch::set(size_t index, Batch item) {
  if (index >= size()) misconfigured("Cannot set entry ", index, " of the batch ", describe(), ".");
  std::vector<Batch> changed = values();
  changed[index] = std::move(item);
  *this = with_values(std::move(changed));
}

void Batch::set(std::string_view key, Batch item) {
  if (!is_dict() && !is_none()) misconfigured("Cannot set '", key, "' in the batch ", describe(), ".");
  if (const auto found = std::ranges::find(keys(), key); found != keys().end()) {
    set(found - keys().begin(), std::move(item));
    return;
  }
  Node node{.kind = Node::Kind::dict, .items = values(), .keys = keys()};
  node.keys.emplace_back(key);
  node.items.push_back(std::move(item));
  node_ = std::make_shared<Node>(std::move(node));
}

Batch Batch::with_values(std::vector<Batch> items) const {
  if (!is_list() && !(is_dict() && items.size() == size())) {
    misconfigured("Cannot put ", items.size(), " entries in the batch ", describe(), ".");
  }
  Batch batch;
  batch.node_ = std::make_shared<Node>(Node{.kind = node_->kind, .items = std::move(items), .keys = keys()});
  return batch;
}

Batch Batch::to(torch::Device device, bool non_blocking) const {
  if (is_tensor()) return tensor_.device() == device ? *this : Batch(tensor_.to(device, non_blocking));
  if (is_value() && node_->mover != nullptr) return node_->mover(node_->value, device);
  const auto in_place = [&](const Batch& item) {
    return item.is_tensor() && item.tensor_.device() == device;
  };
  if (std::ranges::all_of(values(), in_place)) return *this;
  std::vector<Batch> moved;
  moved.reserve(size());
  for (const Batch& item : values()) moved.push_back(item.to(device, non_blocking));
  return with_values(std::move(moved));
}

Batch Batch::map_tensors(const std::function<torch::Tensor(const torch::Tensor&)>& function) const {
  if (is_tensor()) return function(tensor_);
  if (size() == 0) return *this;
  std::vector<Batch> mapped;
  mapped.reserve(size());
  for (const Batch& item : values()) mapped.push_back(item.map_tensors(function));
  return with_values(std::move(mapped));
}

void Batch::for_each_tensor(const std::function<void(const torch::Tensor&)>& function) const {
  if (is_tensor()) function(tensor_);
  for (const Batch& item : values()) item.for_each_tensor(function);
}

namespace {

template <class Predicate>
const Batch* find_first(const Batch& batch, const Predicate& wanted) {
  if (wanted(batch)) return &batch;
  for (const Batch& item : batch.values()) {
    if (const Batch* found = find_first(item, wanted)) return found;
  }
  return nullptr;
}

}  // namespace

std::optional<int64_t> Batch::batch_size() const {
  const auto has_rows = [](const Batch& batch) { return batch.is_tensor() && batch.tensor_.dim() > 0; };
  if (const Batch* found = find_first(*this, has_rows)) return found->tensor_.size(0);
  const auto lists_values = [](const Batch& batch) {
    return batch.is_list() && batch.size() > 0 && std::ranges::all_of(batch.values(), &Batch::is_value);
  };
  if (const Batch* found = find_first(*this, lists_values)) return static_cast<int64_t>(found->size());
  if (find_first(*this, std::mem_fn(&Batch::is_tensor)) != nullptr) return 1;
  return std::nullopt;
}

std::string Batch::describe() const {
  if (is_tensor()) return internal::str(tensor_.scalar_type(), tensor_.sizes());
  if (is_none()) return "empty";
  if (is_value()) return c10::demangle(node_->value.type().name());
  std::vector<std::string> parts;
  parts.reserve(size());
  for (size_t i = 0; i < size(); ++i)
    parts.push_back((is_dict() ? keys()[i] + ": " : "") + values()[i].describe());
  const std::string inside = parts.empty() ? "" : internal::list_names(parts, 12);
  return is_dict() ? "{" + inside + "}" : "[" + inside + "]";
}

}  // namespace levin
