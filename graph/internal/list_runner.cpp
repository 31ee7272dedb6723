#include <levin/core/activation_checkpoint.h>
#include <levin/graph/internal/call_modes.h>
#include <levin/graph/internal/list_runner.h>

#include <ATen/ScalarOps.h>

#include <algorithm>
#include <map>
#include <utility>

namespace levin::internal {
namespace {

const c10::Type& without_optional(const c10::Type& type) {
  return type.kind() == c10::TypeKind::OptionalType ? *type.containedTypes()[0] : type;
}

c10::IValue boxed_operand(const Operand& operand, const c10::Type& declared, const Values& values) {
  if (operand.kind == Operand::Kind::constant) return operand.constant;
  if (operand.kind == Operand::Kind::value) {
    const c10::IValue& value = values[operand.id];
    // A size that was computed may stand where the schema wants a tensor, as in `x + n`.
    if (!value.isTensor() && value.isScalar() &&
        without_optional(declared).kind() == c10::TypeKind::TensorType)
      return at::native::wrapped_scalar_tensor(value.toScalar());
    return value;
  }
  const c10::TypePtr item_type = without_optional(declared).containedType(0);
  c10::impl::GenericList items(item_type);
  items.reserve(operand.items.size());
  for (const Operand& item : operand.items) items.push_back(boxed_operand(item, *item_type, values));
  return items;
}

void store_result(const Call& call, const Operand& result, c10::IValue given, Values& values) {
  if (result.kind == Operand::Kind::value) {
    values[result.id] = std::move(given);
  } else if (result.kind == Operand::Kind::list) {
    const auto items = given.toListRef();
    TORCH_CHECK(items.size() == result.items.size(), call.op.schema().name(), " gave ", items.size(),
                " results in place of ", result.items.size(), ".");
    for (size_t i = 0; i < items.size(); ++i) store_result(call, result.items[i], items[i], values);
  }
}

/// A segment by itself, which the backward pass may run long after its list has gone. It numbers its values
/// anew, so that its cost does not grow with the list.
struct SegmentBody {
  SegmentBody(const Segment& segment, const std::vector<Call>& all, torch::DeviceType type)
      : calls(all.begin() + static_cast<ptrdiff_t>(segment.first),
              all.begin() + static_cast<ptrdiff_t>(segment.end)),
        device_type(type) {
    for (const ValueId id : segment.inputs) inputs.push_back(own_id(id));
    input_count = ids.size();
    for (const ValueId id : segment.outputs) outputs.push_back(own_id(id));
    for (Call& call : calls) {
      renumber(call.arguments);
      renumber(call.results);
    }
  }

  ValueId own_id(ValueId id) {
    const auto [found, is_new] = own_ids.try_emplace(id, static_cast<ValueId>(ids.size()));
    if (is_new) ids.push_back(id);
    return found->second;
  }

  void renumber(std::vector<Operand>& operands) {
    for (Operand& operand : operands) {
      if (operand.kind == Operand::Kind::value) operand.id = own_id(operand.id);
      renumber(operand.items);
    }
  }

  std::vector<torch::Tensor> run(const std::vector<torch::Tensor>& given) const {
    Values values = captured;
    for (size_t i = 0; i < given.size(); ++i) values[inputs[i]] = given[i];
    CallModeScope modes(device_type);
    for (const Call& call : calls) {
      if (call.mode) modes.set(*call.mode);
      run_call(call, values);
      if (!made) continue;
      for_each_value(call.results, [&](ValueId id) {
        if (std::ranges::count(outputs, id) == 0) made(ids[id], values[id]);
      });
    }
    std::vector<torch::Tensor> results;
    results.reserve(outputs.size());
    for (const ValueId id : outputs) results.push_back(values[id].toTensor());
    if (forward_values != nullptr) *forward_values = std::move(values);
    return results;
  }

  std::vector<Call> calls;
  torch::DeviceType device_type;
  /// The list's id of each of its values, and the reverse. The first `input_count` are the inputs.
  std::vector<ValueId> ids;
  std::map<ValueId, ValueId> own_ids;
  size_t input_count = 0;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  /// What the calls use beside the segment's inputs, such as weights.
  Values captured;
  /// These two are set in the forward pass alone.
  c10::function_ref<void(ValueId, c10::IValue&)> made = nullptr;
  Values* forward_values = nullptr;
};

}  // namespace

torch::jit::Stack boxed_arguments(const Call& call, const Values& values) {
  const std::vector<c10::Argument>& declared = call.op.schema().arguments();
  torch::jit::Stack stack;
  stack.reserve(std::max(call.arguments.size(), call.results.size()));
  for (size_t i = 0; i < call.arguments.size(); ++i)
    stack.push_back(boxed_operand(call.arguments[i], *declared[i].type(), values));
  return stack;
}

void run_call(const Call& call, Values& values) {
  torch::jit::Stack stack = boxed_arguments(call, values);
  call.op.callBoxed(stack);
  for (size_t i = 0; i < call.results.size(); ++i)
    store_result(call, call.results[i], std::move(stack[i]), values);
}

void LastUses::note(const std::vector<Operand>& operands, size_t position) {
  for_each_value(operands, [&](ValueId id) { note(id, position); });
}

std::vector<std::vector<ValueId>> LastUses::by_position(size_t count) const {
  std::vector<std::vector<ValueId>> ending(count);
  for (ValueId id = 0; std::cmp_less(id, last_.size()); ++id) {
    if (const std::optional<size_t>& position = last_[id]) ending[*position].push_back(id);
  }
  return ending;
}

ListRunner::ListRunner(const CallList& list, const std::vector<ValueId>& kept) : list_(list) {
  LastUses uses(list.value_count);
  for (size_t i = 0; i < list.calls.size(); ++i) {
    uses.note(list.calls[i].arguments, i);
    uses.note(list.calls[i].results, i);
  }
  for (const Segment& segment : list.segments) {
    for (const ValueId id : segment.inputs) uses.note(id, segment.first);
  }
  for (const ValueId id : kept) uses.keep(id);
  last_uses_ = uses.by_position(list.calls.size());
}

void ListRunner::run(Values& values, torch::DeviceType device_type, Made made,
                     c10::function_ref<void(size_t)> done) const {
  CallModeScope modes(device_type);
  auto segment = list_.segments.begin();
  for (size_t next = 0; next < list_.calls.size();) {
    const size_t first = next;
    const Call& call = list_.calls[first];
    if (segment != list_.segments.end() && segment->first == first) {
      modes.set({.grad = true, .autocast = call.mode.value_or(present_mode(device_type)).autocast});
      run_segment(*segment, values, device_type, made);
      next = segment->end;
      ++segment;
    } else {
      if (call.mode) modes.set(*call.mode);
      run_call(call, values);
      if (made) for_each_value(call.results, [&](ValueId id) { made(id, values[id]); });
      ++next;
    }
    for (size_t position = first; position < next; ++position) {
      if (done) done(position);
      for (const ValueId id : last_uses_[position]) values[id] = {};
    }
  }
}

void ListRunner::run_segment(const Segment& segment, Values& values, torch::DeviceType device_type,
                             Made made) const {
  const auto body = std::make_shared<SegmentBody>(segment, list_.calls, device_type);
  body->captured.resize(body->ids.size());
  for (size_t id = body->input_count; id < body->ids.size(); ++id) body->captured[id] = values[body->ids[id]];
  std::vector<torch::Tensor> inputs;
  inputs.reserve(segment.inputs.size());
  for (const ValueId id : segment.inputs) inputs.push_back(values[id].toTensor());

  Values inner;
  body->made = made;
  body->forward_values = &inner;
  const std::vector<torch::Tensor> outputs =
      call_checkpointed([body](const std::vector<torch::Tensor>& given) { return body->run(given); }, inputs);
  body->made = nullptr;
  body->forward_values = nullptr;

  for (const Call& call : body->calls)
    for_each_value(call.results, [&](ValueId id) { values[body->ids[id]] = inner[id]; });
  for (size_t i = 0; i < outputs.size(); ++i) {
    values[segment.outputs[i]] = outputs[i];
    if (made) made(segment.outputs[i], values[segment.outputs[i]]);
  }
}

}  // namespace levin::internal
