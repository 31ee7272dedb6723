#include <levin/core/internal/text.h>
#include <levin/plugins/io/internal/dtypes.h>
#include <levin/plugins/io/internal/pickle/pickle_format.h>
#include <levin/plugins/io/internal/pickle/pickle_graph.h>
#include <levin/plugins/io/internal/pickle/pickle_reader.h>
#include <levin/plugins/io/internal/tensor_bytes.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

namespace levin::internal {
namespace {

constexpr size_t kMaxPickledName = 200;

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

// Protocol 2 spells bytes as text with one character for each.
std::string bytes_of_latin1_text(std::string text) {
  size_t size = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    int byte = static_cast<uint8_t>(text[i]);
    if (byte >= 0x80 && i + 1 < text.size()) byte = (byte << 6) | (text[++i] & 0x3F);
    text[size++] = static_cast<char>(byte);
  }
  text.resize(size);
  return text;
}

class PickleEvaluator {
 public:
  /// A `rehearsal` checks the limits, and leaves dicts and lists empty. The pickle takes `bytes`.
  PickleEvaluator(const PickleGraph& graph, uint64_t bytes, const FileLimits& limits, bool rehearsal)
      : graph_(graph),
        limits_(limits),
        rehearsal_(rehearsal),
        visits_(graph.nodes.size()),
        pickle_bytes_(bytes),
        stored_bytes_(bytes) {}

  Unpickled run() {
    for (const uint32_t id : graph_.persistent) declare_storage(child(graph_.nodes[id], 0));
    result_.state = evaluate(graph_.root);
    return std::move(result_);
  }

 private:
  using Kind = PickleNode::Kind;
  using Node = PickleNode;
  enum class Visit : uint8_t { never, open, closed };

  // Nodes of the shapes that torch.save writes.

  [[noreturn]] static void malformed() { file_fault("its pickle describes a malformed tensor or object."); }

  static uint32_t child_id(const Node& node, size_t index) {
    if (index >= node.children.size()) malformed();
    return node.children[index];
  }
  const Node& child(const Node& node, size_t index) const { return graph_.nodes[child_id(node, index)]; }

  static int64_t integer(const Node& node) {
    if (node.kind != Kind::integer) malformed();
    return node.number;
  }

  std::vector<int64_t> shape(const Node& node) const {
    if (node.kind == Kind::call) return shape_items(child(child(node, Node::arguments), 0));  // torch.Size
    return shape_items(node);
  }

  std::vector<int64_t> shape_items(const Node& node) const {
    if (node.kind != Kind::tuple && node.kind != Kind::list) malformed();
    check_limit(node.children.size(), limits_.dimensions, "dimensions of a tensor");
    std::vector<int64_t> numbers(node.children.size());
    for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = integer(child(node, i));
    return numbers;
  }

  std::string name_of(const Node& node) const {
    if (node.kind != Kind::global) return "object";
    std::string name(child(node, 0).text.substr(0, kMaxPickledName));
    if (name == "__builtin__") name = "builtins";
    return name.append(".").append(child(node, 1).text.substr(0, kMaxPickledName));
  }

  // Storages. An id is ("storage", class, key, device, elements), with a sixth entry in the old format.

  void declare_storage(const Node& id) {
    if (id.children.empty() || child(id, 0).text != "storage") return;
    const std::string type_name = name_of(child(id, 1));
    const DtypeNames* names = is_one_of(type_name, {"torch.storage.UntypedStorage", "torch.UntypedStorage"})
                                  ? &names_of(c10::kByte)
                                  : find_dtype(&DtypeNames::storage, type_name);
    if (names == nullptr)
      file_fault("it holds a storage of the unknown type ", quoted_excerpt(type_name), ".");
    if (id.children.size() > 5 && child(id, 5).kind != Kind::none) {
      file_fault("it holds storage views from before PyTorch 0.4. Load and save it once in Python.");
    }
    const std::string_view key = child(id, 2).text;
    if (key.size() > kMaxPickledName) malformed();
    const uint64_t bytes = checked_bytes({integer(child(id, 4))}, names->type);
    const auto [known, added] =
        result_.storages.try_emplace(std::string(key), PickledStorage{unfilled_storage(bytes), names->type});
    if (known->second.storage.nbytes() != bytes)
      file_fault("it gives the storage ", quoted_excerpt(key), " two sizes.");
    if (added) stored_bytes_ = std::min(stored_bytes_ + bytes, uint64_t{1} << 50);
  }

  const PickledStorage& storage_of(const Node& node) const {
    if (node.kind != Kind::persistent) malformed();
    const Node& id = child(node, 0);
    if (child(id, 0).text != "storage") malformed();
    return result_.storages.find(child(id, 2).text)->second;
  }

  // Budgets. They count what is made, so a value that is referred to twice counts twice.

  void count_values(uint64_t count) {
    values_ += count;
    check_limit(values_ - std::min(values_, 2 * graph_.instructions), limits_.values,
                "values that are repeated");
  }
  void count_text(uint64_t size) {
    text_bytes_ += size;
    check_limit(text_bytes_ - std::min(text_bytes_, pickle_bytes_), limits_.text_bytes,
                "bytes of text that is repeated");
  }

  torch::Tensor counted(torch::Tensor tensor) {
    check_limit(++tensors_, limits_.tensors, "tensors");
    check_limit(logical_bytes_ += tensor.nbytes(),
                limits_.logical_bytes + limits_.logical_ratio * stored_bytes_,
                "bytes of tensors for a file of its size");
    return tensor;
  }

  State opaque(std::string name, State contents = {}) {
    count_values(1);
    count_text(name.size());
    return State::opaque(std::move(name), std::move(contents));
  }

  // Values.

  State evaluate(uint32_t id) {
    const Node& node = graph_.nodes[id];
    switch (node.kind) {
      case Kind::none:
        return {};
      case Kind::boolean:
        return node.number != 0;
      case Kind::integer:
        return node.number;
      case Kind::real:
        return std::bit_cast<double>(node.number);
      case Kind::text:
        count_text(node.text.size());
        return node.text;
      case Kind::big_integer:
        count_text(node.text.size());
        return opaque("builtins.int", node.text);
      case Kind::global:
        return opaque(name_of(node));
      case Kind::persistent:
        return opaque("torch.Storage");
      default:
        break;
    }
    if (visits_[id] == Visit::open) return opaque("cycle");
    check_limit(++depth_, limits_.depth, "levels of nesting");
    const bool again = std::exchange(visits_[id], Visit::open) == Visit::closed;
    State value = node.kind == Kind::call   ? call(node, again)
                  : node.kind == Kind::dict ? dict(node)
                  : node.kind == Kind::list ? State::list(items(node))
                                            : State::tuple(items(node));
    visits_[id] = Visit::closed;
    --depth_;
    return value;
  }

  std::vector<State> items(const Node& node) {
    count_values(node.children.size());
    std::vector<State> values;
    values.reserve(rehearsal_ ? 0 : node.children.size());
    for (const uint32_t id : node.children) {
      State value = evaluate(id);
      if (!rehearsal_) values.push_back(std::move(value));
    }
    return values;
  }

  // A key that a State cannot have becomes its printed form.
  State key(State value) {
    if (value.is_string() || value.kind() == State::Kind::integer) return value;
    count_printed(value);
    std::string text;
    if (value.kind() == State::Kind::real) {
      std::array<char, 32> digits{};
      text.assign(digits.data(),
                  std::to_chars(digits.data(), digits.data() + digits.size(), value.as_double()).ptr);
    } else {
      text = str(value);
    }
    count_text(text.size());
    return text;
  }

  // Printing a value takes as long as making a few.
  void count_printed(const State& value) {
    count_values(2);
    for (const State& inner : value.values()) count_printed(inner);
  }

  State dict(const Node& node) {
    count_values(2 * node.children.size());  // Indexing a key takes as long as making two more values.
    State entries = State::dict();
    for (size_t i = 0; i < node.children.size(); i += 2) {
      State name = key(evaluate(node.children[i]));
      State value = evaluate(node.children[i + 1]);
      if (!rehearsal_) entries.set(std::move(name), std::move(value));
    }
    if (entries.size() == 2 && entries.keys()[0] == kOpaqueTypeKey && entries.values()[0].is_string()) {
      return opaque(entries.values()[0].as_string(), entries.values()[1]);
    }
    return entries;
  }

  // Old releases of Python give an OrderedDict a list of pairs, and a Counter is given a dict.
  State dict_of_arguments(const Node& arguments) {
    State given = arguments.children.empty() ? State() : evaluate(arguments.children[0]);
    if (given.is_dict()) return given;
    count_values(2 * given.size());
    State entries = State::dict();
    for (const State& pair : given.values()) {
      if (!rehearsal_ && pair.is_sequence() && pair.size() == 2)
        entries.set(key(pair.values()[0]), pair.values()[1]);
    }
    return entries;
  }

  State call(const Node& node, bool again) {
    count_values(1);
    std::string name = name_of(child(node, Node::callee));
    const Node& arguments = child(node, Node::arguments);
    if (child(node, Node::dict_items).kind == Kind::dict) return evaluate(node.children[Node::dict_items]);
    if (child(node, Node::list_items).kind == Kind::list) return evaluate(node.children[Node::list_items]);
    if (std::optional<State> known = known_call(name, node, arguments)) return std::move(*known);
    // Objects often refer to each other in many ways, so only the first mention has their contents.
    if (again) return opaque(std::move(name));
    const bool has_state = child(node, Node::state).kind != Kind::none;
    return opaque(std::move(name), evaluate(node.children[has_state ? Node::state : Node::arguments]));
  }

  std::optional<State> known_call(std::string_view name, const Node& node, const Node& arguments) {
    if (is_one_of(name, {"torch._utils._rebuild_tensor_v2", "torch._utils._rebuild_tensor"})) {
      return tensor(arguments, /*names_type=*/false);
    }
    if (name == "torch._utils._rebuild_tensor_v3") return tensor(arguments, /*names_type=*/true);
    if (name == "torch._tensor._rebuild_from_type_v2" || name == "torch._tensor._rebuild_from_type") {
      // A subclass of Tensor, or a tensor with attributes: (function, class, arguments, attributes).
      const std::string function = name_of(child(arguments, 0));
      if (!function.starts_with("torch._utils._rebuild_tensor")) return std::nullopt;
      return known_call(function, node, child(arguments, 2));
    }
    if (is_one_of(name, {"collections.OrderedDict", "collections.defaultdict", "collections.Counter"}) ||
        name.ends_with(".AttributeDict")) {
      return dict_of_arguments(arguments);
    }
    if (name == "numpy.core.multiarray.scalar" || name == "numpy._core.multiarray.scalar") {
      return numpy_scalar(arguments);
    }
    if (name == "numpy.core.multiarray._reconstruct" || name == "numpy._core.multiarray._reconstruct") {
      return numpy_array(child(node, Node::state));
    }
    if (arguments.children.empty()) {
      if (name == "builtins.bytes" || name == "builtins.bytearray") return State("");
      return std::nullopt;
    }
    if (name == "_codecs.encode") return bytes_of_latin1_text(evaluate(arguments.children[0]).as_string());
    // These wrap a value that a State holds as it is.
    if (is_one_of(name, {"torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state",
                         "torch._utils._rebuild_device_tensor_from_cpu_tensor", "torch.Size", "builtins.set",
                         "builtins.frozenset", "builtins.bytearray"}) ||
        name.starts_with("torch.jit._pickle.")) {
      return evaluate(arguments.children[0]);
    }
    return std::nullopt;
  }

  // (storage, offset, sizes, strides, requires_grad, hooks), then the type if `names_type`, then flags.
  State tensor(const Node& arguments, bool names_type) {
    const PickledStorage& stored = storage_of(child(arguments, 0));
    c10::ScalarType type = stored.type;
    if (names_type) {
      const std::string type_name = name_of(child(arguments, 6));
      const DtypeNames* names = find_dtype(&DtypeNames::torch, type_name);
      if (names == nullptr) return opaque("torch.Tensor", type_name);
      type = names->type;
    }
    if (c10::isQIntType(type)) malformed();
    torch::Tensor view = checked_view(stored.storage, type, integer(child(arguments, 1)),
                                      shape(child(arguments, 2)), shape(child(arguments, 3)));
    if (const size_t position = names_type ? 7 : 6; arguments.children.size() > position) {
      const State flags = evaluate(arguments.children[position]);
      if (flags.contains("conj") && view.is_complex()) view._set_conj(flags["conj"] == State(true));
      if (flags.contains("neg")) view._set_neg(flags["neg"] == State(true));
    }
    return counted(std::move(view));
  }

  // Undefined unless `dtype` is a little-endian number type and `data` has the size to fit.
  torch::Tensor numpy_tensor(const Node& dtype, uint32_t data, const std::vector<int64_t>& sizes) {
    if (dtype.kind != Kind::call) return {};
    const DtypeNames* names = find_dtype(&DtypeNames::numpy, child(child(dtype, Node::arguments), 0).text);
    if (names == nullptr || child(child(dtype, Node::state), 1).text == ">") return {};
    const State bytes = evaluate(data);
    if (!bytes.is_string() || bytes.as_string().size() != checked_bytes(sizes, names->type)) return {};
    const c10::Storage storage = unfilled_storage(bytes.as_string().size());
    std::copy(bytes.as_string().begin(), bytes.as_string().end(), allocate_storage(storage).begin());
    return counted(checked_view(storage, names->type, 0, sizes, row_major_strides(sizes)));
  }

  std::optional<State> numpy_scalar(const Node& arguments) {
    torch::Tensor value = numpy_tensor(child(arguments, 0), child_id(arguments, 1), {});
    if (!value.defined()) return std::nullopt;
    if (value.is_floating_point()) return value.item<double>();
    if (value.scalar_type() == c10::kBool) return *static_cast<const uint8_t*>(value.const_data_ptr()) != 0;
    if (value.is_complex() || value.scalar_type() == c10::kUInt64) return value;
    return value.item<int64_t>();
  }

  // (version, shape, dtype, whether column-major, data)
  std::optional<State> numpy_array(const Node& state) {
    if (state.kind != Kind::tuple || state.children.size() != 5) return std::nullopt;
    std::vector<int64_t> sizes = shape(child(state, 1));
    const bool column_major = child(state, 3).number != 0;
    if (column_major) std::reverse(sizes.begin(), sizes.end());
    torch::Tensor array = numpy_tensor(child(state, 2), state.children[4], sizes);
    if (!array.defined()) return std::nullopt;
    if (!column_major) return array;
    const std::vector<int64_t> strides(array.strides().rbegin(), array.strides().rend());
    return checked_view(array.storage(), array.scalar_type(), 0, shape(child(state, 1)), strides);
  }

  const PickleGraph& graph_;
  const FileLimits& limits_;
  const bool rehearsal_;
  std::vector<Visit> visits_;
  Unpickled result_;
  uint64_t depth_ = 0;
  uint64_t logical_bytes_ = 0;
  const uint64_t pickle_bytes_;
  uint64_t stored_bytes_;
  uint64_t tensors_ = 0;
  uint64_t text_bytes_ = 0;
  uint64_t values_ = 0;
};

}  // namespace

Unpickled read_pickle(ByteCursor& input, const FileLimits& limits) {
  const uint64_t before = input.rest().size();
  const PickleGraph graph = parse_pickle(input, limits);
  const uint64_t bytes = before - input.rest().size();
  // A large file that is past a limit must be refused without the time and memory of building it.
  constexpr size_t kFewInstructions = 20'000;
  if (graph.instructions > kFewInstructions) PickleEvaluator(graph, bytes, limits, /*rehearsal=*/true).run();
  return PickleEvaluator(graph, bytes, limits, /*rehearsal=*/false).run();
}

}  // namespace levin::internal
