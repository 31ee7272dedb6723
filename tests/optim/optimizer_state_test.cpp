#include <levin/optim/fields.h>
#include <levin/optim/gradients.h>
#include <levin/optim/internal/archive.h>
#include <levin/optim/internal/python_order.h>
#include <levin/optim/optimizer_state.h>
#include <levin/optim/optimizers.h>

#include "support/checks.h"
#include "support/messages.h"
#include "support/simulated_gpu.h"

#include <sstream>

namespace levin::testing {
namespace {

struct NamedWeights {
  explicit NamedWeights(const std::vector<std::pair<std::string, int64_t>>& sizes) {
    for (const auto& [name, size] : sizes) named.insert(name, torch::ones(size, torch::requires_grad()));
  }
  // Each weight's gradient is the first letter of its name.
  void step(torch::optim::Optimizer& optimizer) const {
    for (const auto& item : named)
      item.value().mutable_grad() = torch::full_like(item.value(), item.key()[0]);
    optimizer.step();
  }
  optim::ParameterNamer namer(const std::string& prefix = "") const {
    return [this, prefix](const torch::Tensor& tensor) {
      for (const auto& item : named) {
        if (item.value().is_same(tensor)) return prefix + item.key();
      }
      return std::string();
    };
  }

  torch::OrderedDict<std::string, torch::Tensor> named;
};

State adam_state_of(const NamedWeights& weights, const optim::ParameterNamer& namer) {
  const auto optimizer = optim::adam(weights.named.values(), {.lr = 0.5});
  weights.step(*optimizer);
  return optim::state_dict(*optimizer, namer);
}

TEST_CASE("State follows names, and positions where names are of no help") {
  const NamedWeights first({{"a", 2}, {"b", 2}});
  const NamedWeights swapped({{"b", 2}, {"a", 2}});
  const State saved = adam_state_of(first, first.namer());
  torch::optim::Adam optimizer(swapped.named.values());
  const auto first_entry = [&](const optim::ParameterNamer& namer) {
    optim::load_state_dict(optimizer, saved, namer);
    return optim::state_dict(optimizer)["state"][0];
  };
  CHECK(first_entry(swapped.namer()) == saved["state"][1]);
  CHECK(first_entry({}) == saved["state"][0]);
  CHECK(first_entry(swapped.namer("net.")) == saved["state"][1]);
  CHECK(first_entry(swapped.namer("other_")) == saved["state"][0]);
}

TEST_CASE("State that does not fit is refused with the reason, and changes nothing") {
  const NamedWeights weights({{"a", 2}, {"b", 3}});
  const auto optimizer = optim::adam(weights.named.values());
  weights.step(*optimizer);
  const State before = optim::state_dict(*optimizer).map_tensors([](const auto& t) { return t.clone(); });
  const auto refuses = [&](const State& state, const std::string& reason) {
    CHECK_ERROR(optim::check_state_dict(*optimizer, state, weights.namer()), CheckpointError, Has(reason));
    CHECK_ERROR(optim::load_state_dict(*optimizer, state, weights.namer()), CheckpointError, Has(reason));
    CHECK(optim::state_dict(*optimizer) == before);
  };
  const NamedWeights renamed({{"a", 2}, {"c", 3}});
  const auto changed = [&](const char* part, const char* key, const State& value) {
    State state = before;
    State inner = state[part];
    State entry = inner[0];
    entry.set(key, value);
    inner.set(0, entry);
    state.set(part, inner);
    return state;
  };
  refuses(adam_state_of(renamed, renamed.namer()), "Missing: b. Unexpected: c");
  refuses(adam_state_of(NamedWeights({{"a", 2}, {"b", 4}}), {}),
          "b is Float[3], but its 'exp_avg' is Float[4]");
  refuses(adam_state_of(NamedWeights({{"a", 2}}), {}), "has 1 parameters, and the optimizer's has 2");
  refuses(optim::state_dict(*optim::sgd(weights.named.values())), "not that of Adam");
  refuses(
      optim::state_dict(*optim::adam({{.params = {weights.named["a"]}}, {.params = {weights.named["b"]}}})),
      "2 parameter groups");
  refuses(changed("param_groups", "lr", "fast"), "'lr'");
  refuses(changed("param_groups", "eps", -1.0), "eps=-1");
  refuses(changed("param_groups", "amsgrad", true), "max_exp_avg_sq");
  refuses(changed("state", "step", -1), "negative step");
  refuses(changed("state", "exp_avg", State()), "no 'exp_avg'");
  refuses(State(), "param_groups");

  torch::optim::Adam stock(weights.named.values());
  CHECK_ERROR(optim::load_state_dict(stock, changed("param_groups", "maximize", true)), CheckpointError,
              Has("maximize=True"));
  CHECK_ERROR(optim::load_state_dict(stock, optim::state_dict(*optim::adamw(weights.named.values()))),
              CheckpointError, Has("decoupled_weight_decay"));
}

TEST_CASE("State takes its parameter's device, order and type, but a master weight's stays exact") {
  const SimulatedGpus gpus;
  const torch::Tensor weight = torch::randn({2, 3, 2, 2}, torch::requires_grad());
  const optim::OptimizerPtr optimizer = GENERATE(true, false)
                                            ? optim::adam({weight})
                                            : std::make_shared<torch::optim::Adam>(std::vector{weight});
  weight.mutable_grad() = torch::randn_like(weight);
  optimizer->step();
  const State saved = optim::state_dict(*optimizer);
  const auto mean = [&] { return optim::state_dict(*optimizer)["state"][0]["exp_avg"].as_tensor(); };

  weight.mutable_grad().reset();
  weight.set_data(weight.detach().to(torch::kFloat16));
  optim::load_state_dict(*optimizer, saved);
  optim::move_state(*optimizer);
  CHECK(optim::state_dict(*optimizer) == saved);

  weight.set_data(weight.detach()
                      .to(SimulatedGpus::device(1), torch::kFloat64)
                      .contiguous(torch::MemoryFormat::ChannelsLast));
  GENERATE(true, false) ? optim::move_state(*optimizer) : optim::load_state_dict(*optimizer, saved);
  CHECK(mean().device() == weight.device());
  CHECK(mean().strides() == weight.strides());
  CHECK(mean().cpu().equal(saved["state"][0]["exp_avg"].as_tensor().to(torch::kFloat64)));
}

TEST_CASE("torch::save and torch::load work on Levin's optimizers") {
  const NamedWeights weights({{"a", 2}, {"b", 3}});
  const auto optimizer = optim::adamw({{.name = "all", .params = weights.named.values()}}, {.lr = 0.5});
  weights.step(*optimizer);
  std::stringstream bytes;
  torch::save(*optimizer, bytes);
  const auto loaded = optim::adamw(NamedWeights({{"a", 2}, {"b", 3}}).named.values());
  torch::load(*loaded, bytes);
  CHECK(optim::state_dict(*loaded) == optim::state_dict(*optimizer));
}

struct Forgetful : torch::optim::Optimizer {
  explicit Forgetful(std::vector<torch::Tensor> parameters)
      : Optimizer(std::move(parameters), std::make_unique<torch::optim::SGDOptions>(0.1)) {}
  torch::Tensor step(LossClosure /*closure*/) override { return total.add_(++count); }

  torch::Tensor total = torch::zeros(2);
  int64_t count = 0;
};

struct Remembering : Forgetful {
  using Forgetful::Forgetful;
  void save(torch::serialize::OutputArchive& archive) const override {
    torch::serialize::OutputArchive inner(archive.compilation_unit());
    inner.write("sums/0", total, true);
    archive.write("inner", inner);
    archive.write("count", count);
  }
  void load(torch::serialize::InputArchive& archive) override {
    torch::serialize::InputArchive inner;
    archive.read("inner", inner);
    inner.read("sums/0", total, true);
    c10::IValue value;
    archive.read("count", value);
    count = value.toInt();
  }
};

TEST_CASE("An optimizer of the user's own is saved as plain values, or a warning says that it is not") {
  const CapturedMessages messages;
  const NamedWeights weights({{"a", 2}});
  Remembering first(weights.named.values());
  for (int step = 0; step < 2; ++step) weights.step(first);
  optim::set_group_options(first, 0, State::dict({{"lr", 0.25}, {"momentum", 0.5}}));
  State saved = optim::state_dict(first);
  Remembering second(weights.named.values());
  optim::load_state_dict(second, saved);
  CHECK(second.count == 2);
  CHECK(second.total.equal(torch::full({2}, 3.0F)));
  CHECK(second.param_groups()[0].options().get_lr() == 0.25);
  CHECK(optim::group_options(second, 0)["momentum"] == 0.5);
  CHECK(messages.warnings.empty());

  CHECK_ERROR(optim::load_state_dict(*optim::sgd(weights.named.values()), saved), CheckpointError,
              Has("another class"));
  saved.set("levin_archive", State::dict({{"two words", 1}}));
  CHECK_ERROR(optim::load_state_dict(second, saved), CheckpointError, Has("two words"));

  Forgetful third(weights.named.values());
  optim::load_state_dict(third, optim::state_dict(third));
  CHECK_THAT(messages.text, Has("Forgetful") && Has("Override its save and load") && Has("starts anew"));
}

// Lookahead, which keeps slow weights beside SGD's state.
struct Slow : torch::optim::SGD {
  explicit Slow(const std::vector<torch::Tensor>& weights)
      : SGD(weights, torch::optim::SGDOptions(0.1).momentum(0.9)),
        fast(weights[0]),
        slow(fast.detach().clone()) {}
  torch::Tensor step(LossClosure closure) override {
    SGD::step(closure);
    return fast.detach().copy_(slow.lerp_(fast.detach(), 0.5));
  }

  torch::Tensor fast;
  torch::Tensor slow;
};

struct ArchivedSlow : Slow {
  using Slow::Slow;
  void save(torch::serialize::OutputArchive& archive) const override {
    Slow::save(archive);
    archive.write("slow", slow, true);
  }
  void load(torch::serialize::InputArchive& archive) override {
    Slow::load(archive);
    archive.read("slow", slow, true);
  }
};

struct NamedSlow : Slow, optim::FieldOwner {
  using Slow::Slow;
  optim::Fields fields() override { return {{"slow", &slow}}; }
};

TEST_CASE("What a subclass of LibTorch's optimizer adds is saved and moved") {
  const SimulatedGpus gpus;
  const CapturedMessages messages;
  const bool archived = GENERATE(true, false);
  const auto make = [&](const NamedWeights& weights) -> std::shared_ptr<Slow> {
    // The second is listed twice, as a tied weight is.
    const std::vector listed = {weights.named["a"], weights.named["b"], weights.named["b"]};
    if (archived) return std::make_shared<ArchivedSlow>(listed);
    return std::make_shared<NamedSlow>(listed);
  };
  const NamedWeights weights({{"a", 2}, {"b", 2}});
  const NamedWeights others({{"a", 2}, {"b", 2}});
  const auto first = make(weights);
  const auto second = make(others);
  internal::check_hidden_state(*first);
  weights.step(*first);
  const State saved = optim::state_dict(*first, weights.namer());
  optim::load_state_dict(*second, saved, others.namer());
  CHECK(second->slow.equal(first->slow));
  CHECK_FALSE(second->slow.is_alias_of(first->slow));
  CHECK(optim::state_dict(*second)["state"] == saved["state"]);
  CHECK_EMPTY(messages.warnings);

  for (const torch::Device device : {SimulatedGpus::device(1), torch::Device(torch::kCPU)}) {
    for (const torch::Tensor& weight : others.named.values()) weight.set_data(weight.detach().to(device));
    internal::move_hidden_state(*second);
    optim::move_state(*second);
    CHECK(second->slow.device() == device);
    CHECK(second->slow.cpu().equal(first->slow));
    CHECK(optim::state_dict(*second)["state"] == saved["state"]);
  }
  torch::optim::SGD plain(weights.named.values(), 0.1);
  CHECK_THROWS_AS(optim::load_state_dict(plain, saved), CheckpointError);
}

TEST_CASE("A subclass's state that is lost or goes by position is not passed over") {
  const CapturedMessages messages;
  const NamedWeights weights({{"a", 2}, {"b", 2}});
  Slow silent(weights.named.values());
  internal::check_hidden_state(silent);
  weights.step(silent);
  const State base_alone = optim::state_dict(silent);
  CHECK_FALSE(base_alone.contains("levin_archive"));
  REQUIRE(messages.warnings.size() == 1);
  CHECK_THAT(messages.text, Has("Slow keeps beyond the state of SGD"));

  ArchivedSlow archived(weights.named.values());
  optim::load_state_dict(archived, base_alone);
  CHECK_THAT(messages.text, Has("ArchivedSlow was not saved"));
  ArchivedSlow swapped({weights.named["b"], weights.named["a"]});
  CHECK_ERROR(optim::load_state_dict(swapped, optim::state_dict(archived, weights.namer()), weights.namer()),
              CheckpointError, Has("another order"));
}

TEST_CASE(
    "A group that is listed by hand takes Python's state where the shapes decide, and is refused where not") {
  const int64_t size = GENERATE(2, 3);
  const bool python_by_hand = GENERATE(true, false);
  torch::nn::Module module;
  const torch::Tensor a = module.register_parameter("a", torch::ones(2));
  const torch::Tensor b = module.register_parameter("b", torch::ones(size));
  const auto pythons = optim::adam(python_by_hand ? std::vector{b, a} : std::vector{a, b});
  (a.sum() + 2 * b.sum()).backward();
  pythons->step();
  const State saved = optim::state_dict(*pythons);
  const State stored = State::dict({{"a", a}, {"b", b}});
  const auto own = optim::adam({b, a});
  const auto load = [&] {
    optim::load_state_dict(*own, internal::in_optimizers_order(saved, *own, module, stored, stored));
  };
  if (size == 2) {
    CHECK_ERROR(load(), CheckpointError, Has("fits b, a in two ways") && Has("param_names"));
  } else {
    load();
    CHECK(optim::state_dict(*own)["state"][0] == saved["state"][python_by_hand ? 0 : 1]);
  }
}

}  // namespace
}  // namespace levin::testing
