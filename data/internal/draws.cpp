#include <levin/core/internal/dispatch/interception.h>
#include <levin/data/internal/draws.h>

#include <ATen/CPUGeneratorImpl.h>

#include <algorithm>
#include <utility>

namespace levin::internal {
namespace {

thread_local DrawScope* innermost_draw_scope = nullptr;

bool is_generator(const c10::Argument& argument) {
  const auto optional = argument.type()->cast<c10::OptionalType>();
  return optional && optional->getElementType()->kind() == c10::TypeKind::GeneratorType;
}

bool draws_on_cpu(c10::ArrayRef<c10::IValue> arguments) {
  for (const c10::IValue& argument : arguments) {
    if (argument.isDevice()) return argument.toDevice().is_cpu();
  }
  return std::ranges::all_of(arguments, [](const c10::IValue& argument) {
    return !argument.isTensor() || !argument.toTensor().defined() || argument.toTensor().is_cpu();
  });
}

void supply_generator(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const auto& declared = op.schema().arguments();
  c10::IValue* arguments = stack->data() + (stack->size() - declared.size());
  c10::IValue& generator = arguments[std::ranges::find_if(declared, is_generator) - declared.begin()];
  if (innermost_draw_scope != nullptr && generator.isNone() &&
      draws_on_cpu(torch::jit::last(*stack, declared.size()))) {
    generator = innermost_draw_scope->generator();
  }
  op.redispatchBoxed(keys_after(kDrawKey, keys), stack);
}

// Overloads without a generator, such as torch::rand(size), end in one of the operators found here.
struct DrawKernels {
  torch::Library kernels = intercept_at(kDrawKey);

  DrawKernels() {
    auto& dispatcher = c10::Dispatcher::singleton();
    for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
      if (!name.name.starts_with("aten::")) continue;
      const auto op = dispatcher.findSchema(name);
      if (!op || std::ranges::none_of(op->schema().arguments(), is_generator)) continue;
      kernels.impl(c10::toString(name).c_str(),
                   torch::CppFunction::makeFromBoxedFunction<&supply_generator>());
    }
  }
};

c10::DispatchKey registered_draw_key() {
  // Never destroyed: the workers of a static DataLoader may still be drawing at exit.
  [[maybe_unused]] static const auto* const kernels = new DrawKernels;
  return kDrawKey;
}

}  // namespace

DrawScope::DrawScope(uint64_t key, c10::ArrayRef<uint64_t> sample_keys)
    : key_(key),
      sample_keys_(sample_keys),
      redirect_(registered_draw_key()),
      outer_(std::exchange(innermost_draw_scope, this)) {}

DrawScope::~DrawScope() { innermost_draw_scope = outer_; }

DrawScope* DrawScope::current() { return innermost_draw_scope; }

void DrawScope::rekey(uint64_t key) {
  key_ = key;
  seeded_ = false;
}

c10::ArrayRef<uint64_t> DrawScope::claim_sample_keys(size_t count) {
  if (sample_keys_.size() != count) return {};
  return std::exchange(sample_keys_, c10::ArrayRef<uint64_t>());
}

const at::Generator& DrawScope::generator() {
  if (!generator_) {
    generator_ = at::detail::createCPUGenerator(key_);
  } else if (!seeded_) {
    generator_->set_current_seed(key_);
  }
  seeded_ = true;
  return *generator_;
}

}  // namespace levin::internal
