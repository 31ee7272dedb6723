#include <levin/plugins/io/internal/pickle/pickle_format.h>
#include <levin/plugins/io/internal/pickle/pickle_graph.h>

#include <algorithm>
#include <utility>

namespace levin::internal {
namespace {

class PickleParser {
 public:
  PickleParser(ByteCursor& input, const FileLimits& limits) : input_(input), limits_(limits) { add({}); }

  PickleGraph run() {
    for (uint64_t count = 1;; ++count) {
      // A few instructions do the work of several, and count as those would.
      graph_.instructions = std::max<uint64_t>(count - memo_writes_, graph_.nodes.size());
      check_limit(std::max(graph_.instructions, memo_writes_), limits_.instructions, "pickle instructions");
      const auto op = static_cast<PickleOp>(input_.read<uint8_t>());
      if (op == PickleOp::stop) break;
      if (!scalar_step(op) && !container_step(op) && !object_step(op) && !stack_step(op)) {
        file_fault("its pickle holds the unknown instruction ", static_cast<int>(op),
                   ". Levin reads the pickle protocols 2 to 5.");
      }
    }
    graph_.root = pop();
    return std::move(graph_);
  }

 private:
  using Kind = PickleNode::Kind;
  using Ids = std::vector<uint32_t>;
  static constexpr uint32_t kNone = 0;
  static constexpr uint32_t kUnset = UINT32_MAX;

  // Each of the four steps returns whether the instruction was one of its own.

  bool scalar_step(PickleOp op) {
    using enum PickleOp;
    switch (op) {
      case none:
        return push(kNone);
      case newtrue:
      case newfalse:
        return push_number(Kind::boolean, op == newtrue ? 1 : 0);
      case binint:
        return push_number(Kind::integer, input_.read<int32_t>());
      case binint1:
        return push_number(Kind::integer, input_.read<uint8_t>());
      case binint2:
        return push_number(Kind::integer, input_.read<uint16_t>());
      case long1:
        return push_long(sized<uint8_t>());
      case long4:
        return push_long(sized<uint32_t>());
      case binfloat:
        return push_number(Kind::real, static_cast<int64_t>(__builtin_bswap64(input_.read<uint64_t>())));
      case short_binunicode:
      case short_binbytes:
      case short_binstring:
        return push(add_text(sized<uint8_t>()));
      case binunicode:
      case binbytes:
      case binstring:
        return push(add_text(sized<uint32_t>()));
      case binunicode8:
      case binbytes8:
      case bytearray8:
        return push(add_text(sized<uint64_t>()));
      default:
        return false;
    }
  }

  bool container_step(PickleOp op) {
    using enum PickleOp;
    switch (op) {
      case empty_list:
      case empty_set:
        return push_parent(Kind::list, {});
      case frozenset:
        return push_parent(Kind::list, pop_marked());
      case empty_dict:
        return push_parent(Kind::dict, {});
      case empty_tuple:
        return push_parent(Kind::tuple, {});
      case tuple1:
      case tuple2:
      case tuple3:
        return push_parent(Kind::tuple, pop_many(static_cast<size_t>(op) - static_cast<size_t>(tuple1) + 1));
      case tuple:
        return push_parent(Kind::tuple, pop_marked());
      case append:
        return extend(Kind::list, pop_many(1));
      case appends:
      case additems:
        return extend(Kind::list, pop_marked());
      case setitem:
        return extend(Kind::dict, pop_many(2));
      case setitems:
        return extend(Kind::dict, pop_marked());
      default:
        return false;
    }
  }

  bool object_step(PickleOp op) {
    switch (op) {
      case PickleOp::global:
        return push_parent(Kind::global, {add_text(line()), add_text(line())});
      case PickleOp::stack_global:
        return push_parent(Kind::global, pop_many(2));
      case PickleOp::newobj_ex:
        pop();  // Keyword arguments.
        [[fallthrough]];
      case PickleOp::newobj:
      case PickleOp::reduce: {
        const Ids parts = pop_many(2);
        return push_parent(Kind::call, {parts[0], parts[1], kNone, kNone, kNone});
      }
      case PickleOp::build: {
        const uint32_t state = pop();
        PickleNode& object = graph_.nodes[top()];
        if (object.kind != Kind::call) malformed();
        object.children[PickleNode::state] = state;
        return true;
      }
      case PickleOp::binpersid:
        push_parent(Kind::persistent, pop_many(1));
        graph_.persistent.push_back(top());
        check_limit(graph_.persistent.size(), limits_.tensors, "tensors");
        return true;
      default:
        return false;
    }
  }

  bool stack_step(PickleOp op) {
    switch (op) {
      case PickleOp::proto:
        if (const int protocol = input_.read<uint8_t>(); protocol > 5) {
          file_fault("it uses pickle protocol ", protocol, ", and Levin reads the protocols 2 to 5.");
        }
        return true;
      case PickleOp::frame:
        input_.take(8);
        return true;
      case PickleOp::mark:
        marks_.push_back(stack_.size());
        return true;
      case PickleOp::pop:
        pop();
        return true;
      case PickleOp::pop_mark:
        pop_marked();
        return true;
      case PickleOp::dup:
        return push(top());
      case PickleOp::binput:
        return remember(input_.read<uint8_t>());
      case PickleOp::long_binput:
        return remember(input_.read<uint32_t>());
      case PickleOp::memoize:
        return remember(memo_.size());
      case PickleOp::binget:
        return recall(input_.read<uint8_t>());
      case PickleOp::long_binget:
        return recall(input_.read<uint32_t>());
      default:
        return false;
    }
  }

  [[noreturn]] static void malformed() { file_fault("its pickle is malformed."); }

  template <class Size>
  std::string_view sized() {
    return input_.take(input_.read<Size>());
  }

  std::string_view line() {
    const std::string_view text = input_.take(input_.rest().find('\n'));
    input_.take(1);
    return text;
  }

  uint32_t add(PickleNode node) {
    graph_.nodes.push_back(std::move(node));
    return static_cast<uint32_t>(graph_.nodes.size() - 1);
  }
  uint32_t add_text(std::string_view text) { return add({.kind = Kind::text, .text = text}); }

  bool push(uint32_t id) {
    stack_.push_back(id);
    return true;
  }
  bool push_number(Kind kind, int64_t number) { return push(add({.kind = kind, .number = number})); }
  bool push_parent(Kind kind, Ids children) {
    return push(add({.kind = kind, .children = std::move(children)}));
  }

  bool push_long(std::string_view bytes) {
    if (bytes.size() > sizeof(int64_t)) return push(add({.kind = Kind::big_integer, .text = bytes}));
    int64_t number = !bytes.empty() && (bytes.back() & 0x80) != 0 ? -1 : 0;
    bytes.copy(reinterpret_cast<char*>(&number), bytes.size());
    return push_number(Kind::integer, number);
  }

  size_t above_mark() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  uint32_t top() const {
    if (above_mark() == 0) malformed();
    return stack_.back();
  }

  uint32_t pop() {
    const uint32_t id = top();
    stack_.pop_back();
    return id;
  }

  Ids pop_many(size_t count) {
    if (count > above_mark()) malformed();
    Ids ids(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return ids;
  }

  Ids pop_marked() {
    if (marks_.empty()) malformed();
    Ids ids = pop_many(above_mark());
    marks_.pop_back();
    return ids;
  }

  // An object that is given items is of a class derived from list or dict.
  bool extend(Kind kind, const Ids& items) {
    PickleNode* target = &graph_.nodes[top()];
    if (target->kind == Kind::call) {
      uint32_t& part = target->children[kind == Kind::list ? PickleNode::list_items : PickleNode::dict_items];
      if (part == kNone) part = add({.kind = kind});
      target = &graph_.nodes[part];
    }
    if (target->kind != kind || (kind == Kind::dict && items.size() % 2 != 0)) malformed();
    target->children.insert(target->children.end(), items.begin(), items.end());
    return true;
  }

  bool remember(size_t slot) {
    if (slot > limits_.instructions) malformed();
    if (slot >= memo_.size()) memo_.resize(slot + 1, kUnset);
    memo_[slot] = top();
    ++memo_writes_;
    return true;
  }

  bool recall(size_t slot) {
    if (slot >= memo_.size() || memo_[slot] == kUnset) malformed();
    return push(memo_[slot]);
  }

  ByteCursor& input_;
  const FileLimits& limits_;
  PickleGraph graph_;
  Ids stack_;
  Ids memo_;
  uint64_t memo_writes_ = 0;
  std::vector<size_t> marks_;
};

}  // namespace

PickleGraph parse_pickle(ByteCursor& input, const FileLimits& limits) {
  return PickleParser(input, limits).run();
}

}  // namespace levin::internal
