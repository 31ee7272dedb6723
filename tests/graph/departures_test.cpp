// What makes a step go on eagerly. Each first happens late, when the step has long been replayed.
#include <levin/core/activation_checkpoint.h>
#include <levin/core/internal/dispatch/step_watcher.h>
#include <levin/data/replay_buffer.h>
#include <levin/graph/internal/guard.h>
#include <levin/optim/optimizers.h>

#include "graph/guarded.h"
#include "support/messages.h"

#include <torch/autograd.h>

#include <future>
#include <thread>

namespace levin::testing {
namespace {

using Deed = std::function<void(StepWorld&, torch::Tensor& h)>;

/// The deed is done in steps 10 and 11.
void check_departs(const Deed& deed, const std::string& reason) {
  const CompileReport report = OnEachEngine().compare([&](StepWorld& w) {
    torch::Tensor h = torch::dropout(w.hidden(), 0.2, true);
    if (w.step == 10 || w.step == 11) deed(w, h);
    return w.loss_of(torch::dropout(h, 0.2, true));
  });
  CHECK_THAT(reasons_in(report), Has(reason));
  CHECK(report.eager_steps >= 2);
  CHECK(report.replayed_steps >= 15);
}

struct ReversedGradient : torch::autograd::Function<ReversedGradient> {
  static torch::Tensor forward(torch::autograd::AutogradContext* /*context*/, const torch::Tensor& x) {
    return x.clone();
  }
  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* /*context*/,
                                                 const torch::autograd::variable_list& gradients) {
    return {-gradients[0]};
  }
};

}  // namespace

TEST_CASE("item departs") {
  check_departs([](StepWorld& w, torch::Tensor& h) { w.noted.push_back(h.sum().item<double>()); },
                "needs a tensor's values");
}

TEST_CASE("A shape that depends on values departs") {
  check_departs([](StepWorld& /*w*/, torch::Tensor& h) { h = h + h.index({h > 0}).sum(); }, "aten::index");
}

TEST_CASE("Reading a result's memory departs") {
  check_departs(
      [](StepWorld& w, torch::Tensor& h) {
        const float* memory = h.const_data_ptr<float>();
        w.noted.push_back(w.device.is_cpu() ? memory[3] : static_cast<float>(memory != nullptr));
      },
      "TORCH_LIBRARY");
}

TEST_CASE("An autograd function departs, and its backward is used") {
  check_departs([](StepWorld& /*w*/, torch::Tensor& h) { h = ReversedGradient::apply(h); },
                "torch::autograd::Function");
}

TEST_CASE("A hook on a result departs, and is called") {
  check_departs([](StepWorld& /*w*/,
                   torch::Tensor& h) { h.register_hook([](const torch::Tensor& g) { return g * 3; }); },
                "register_hook");
}

TEST_CASE("A hook gets the gradient of its result as that was before a later write") {
  const bool through_view = GENERATE(false, true);
  check_departs(
      [&](StepWorld& w, torch::Tensor& h) {
        h = h - 0.1;
        h.register_hook([&w](const torch::Tensor& g) { return (w.kept[0] = g) + 1; });
        (through_view ? h.select(0, 1) : h).relu_();
      },
      "register_hook");
}

TEST_CASE("A sum that starts from torch::tensor departs, and is told how not to") {
  check_departs([](StepWorld& w, torch::Tensor& h) { h = h + torch::tensor(0.F, w.device).add_(h.sum()); },
                "torch::zeros");
}

TEST_CASE("A write through data() departs, and is told how not to") {
  check_departs(
      [](StepWorld& w, torch::Tensor& h) {
        h = h + w.buffer;
        w.buffer.data().mul_(0.5);
        h = h + w.buffer;
      },
      "detach()");
}

TEST_CASE("retain_grad departs, and the gradient is retained") {
  const OnEachEngine on;
  const auto note_gradient = [](StepWorld& w) {
    if (w.step == 11) w.kept[1] = w.kept[0].grad();
  };
  const CompileReport report = on.compare(
      [](StepWorld& w) {
        const torch::Tensor h = w.hidden();
        if (w.step == 10) (w.kept[0] = h).retain_grad();
        return w.loss_of(h);
      },
      {.before = note_gradient});
  CHECK_THAT(reasons_in(report), Has("retain_grad"));
}

TEST_CASE("requires_grad_ on a result departs") {
  check_departs(
      [](StepWorld& w, torch::Tensor& h) {
        w.kept[0] = (w.buffer * 2).requires_grad_();
        h = h * w.kept[0];
      },
      "requires");
}

TEST_CASE("Seeding departs") {
  check_departs(
      [](StepWorld& w, torch::Tensor& /*h*/) {
        at::Generator(at::globalContext().defaultGenerator(w.device)).set_current_seed(3);
      },
      "seeds the generator");
}

TEST_CASE("A state of the generator that the step saves and restores gives the same numbers again") {
  const bool draws_first = GENERATE(false, true);
  const bool draws_last = GENERATE(false, true);
  const int64_t from = GENERATE(0, 10);
  CAPTURE(draws_first, draws_last, from);
  const CompileReport report = OnEachEngine().compare([&](StepWorld& w) {
    at::Generator generator = at::globalContext().defaultGenerator(w.device);
    const torch::Tensor h = draws_first ? torch::dropout(w.hidden(), 0.2, true) : w.hidden();
    const torch::Tensor state = generator.get_state();
    w.kept[0] = torch::rand_like(w.buffer);
    if (w.step >= from) generator.set_state(state);
    if (draws_last) w.kept[1] = torch::rand_like(w.buffer);
    return w.loss_of(h);
  });
  CHECK_THAT(reasons_in(report), Has("sets its state"));
}

TEST_CASE("set_data departs") {
  check_departs([](StepWorld& w, torch::Tensor& /*h*/) { w.first.set_data(w.first.detach() * 2); },
                "set_data");
}

TEST_CASE("An optimizer that steps within the step departs, and so counts each of its steps") {
  const auto engine = internal::make_list_engine();
  internal::StepTally tally;
  internal::Guard guard("The step", *engine, torch::kCPU, tally);
  const auto trained = [&](bool guarded) {
    const torch::Tensor weight = torch::ones({3}, torch::requires_grad());
    weight.mutable_grad() = torch::tensor({1.0F, -2.0F, 3.0F});
    const optim::OptimizerPtr adam = optim::adam({weight}, {.lr = 0.1});
    const auto twice = [&] {
      adam->step();
      adam->step();
    };
    for (int step = 0; step < 4; ++step) guarded ? guard.run(twice) : twice();
    return weight.detach();
  };
  CHECK(trained(true).equal(trained(false)));
  CHECK_THAT(reasons_in(tally.report()), Has("_fused_adam_"));
}

TEST_CASE("A result that is handed to another thread departs") {
  check_departs(
      [](StepWorld& w, torch::Tensor& h) {
        w.kept[0] = std::async(std::launch::async, [h] { return h.detach() * 2; }).get();
      },
      "another thread");
}

TEST_CASE("What waits for a step's results runs in order on its thread, though another made it depart") {
  const bool waits_again = GENERATE(false, true);
  const auto engine = internal::make_list_engine();
  internal::StepTally tally;
  internal::Guard guard("The step", *engine, torch::kCPU, tally);
  std::string done;
  const auto note = [&done, own = std::this_thread::get_id()](char name) {
    return [&done, own, name] { done += std::this_thread::get_id() == own ? name : '?'; };
  };
  guard.run([&] {
    const torch::Tensor ones = torch::ones({2});
    internal::StepWatcher* const watcher = internal::StepWatcher::current();
    watcher->once_computed(note('a'));
    CHECK(std::async(std::launch::async, [&] { return ones.sum().item<double>(); }).get() == 2);
    // As if the other thread had come just after `current`.
    if (waits_again) watcher->once_computed(note('b'));
  });
  CHECK(done == (waits_again ? "ab" : "a"));
}

TEST_CASE("A step may update a ReplayBuffer's priorities and then add to it") {
  ReplayBuffer buffer({.batch_size = 1, .capacity = 4, .priority_exponent = 1});
  buffer.add(torch::zeros({2}));
  const auto engine = internal::make_list_engine();
  internal::StepTally tally;
  internal::Guard("The step", *engine, torch::kCPU, tally).run([&] {
    buffer.update_priorities(torch::zeros({1}, torch::kLong), torch::full({1}, 3.0));
    buffer.add(torch::ones({2}));
  });
  // A new item gets the highest priority so far.
  CHECK(buffer.contents()["priorities"].as_tensor().equal(torch::full({2}, 3.0, torch::kDouble)));
}

TEST_CASE("A backward pass of the step's own departs") {
  check_departs(
      [](StepWorld& w, torch::Tensor& h) {
        const torch::Tensor slope = torch::autograd::grad({h.sum()}, {w.first}, {}, true, true)[0];
        h = h + slope.square().mean();
      },
      "backward pass of its own");
}

TEST_CASE("A change of a back-end flag departs") {
  check_departs(
      [](StepWorld& /*w*/, torch::Tensor& h) {
        const bool before = at::globalContext().userEnabledMkldnn();
        at::globalContext().setUserEnabledMkldnn(!before);
        h = h.exp();
        at::globalContext().setUserEnabledMkldnn(before);
      },
      "globalContext");
}

TEST_CASE("A change of shape in place departs") {
  check_departs([](StepWorld& /*w*/, torch::Tensor& h) { (h = h.clone()).unsqueeze_(0); }, "in place");
}

TEST_CASE("A departure inside activation_checkpoint keeps the checkpoint") {
  check_departs(
      [](StepWorld& w, torch::Tensor& h) {
        h = activation_checkpoint(
            [&](const torch::Tensor& x) {
              const torch::Tensor inner = torch::dropout(torch::linear(x, w.first), 0.3, true);
              return inner * (inner.sum().item<double>() > 0 ? 2 : 3);
            },
            h);
      },
      "needs a tensor's values");
}

TEST_CASE("A draw on the host inside activation_checkpoint is made once, though the step then departs") {
  const auto note_host_generator = [](StepWorld& w) { w.kept[0] = torch::rand({1}); };
  OnEachEngine().compare(
      [](StepWorld& w) {
        const auto block = [&](const torch::Tensor& x) {
          const torch::Tensor inner = x * torch::rand({StepWorld::kWidth}).to(w.device);
          return inner * (w.step == 10 && inner.sum().item<double>() > 0 ? 2 : 3);
        };
        return w.loss_of(activation_checkpoint(block, w.hidden()));
      },
      {.before = note_host_generator});
}

TEST_CASE("A step that throws has done all that came before") {
  check_mostly_replayed(OnEachEngine().compare([](StepWorld& w) {
    const torch::Tensor h = torch::dropout(w.hidden(), 0.2, true);
    w.buffer.add_(1);
    w.kept[0] = h.detach();
    if (w.step == 10) throw std::runtime_error("late");
    return w.loss_of(h);
  }));
}

TEST_CASE("An operator's error reaches the step at its call") {
  check_mostly_replayed(OnEachEngine().compare([](StepWorld& w) {
    const torch::Tensor h = w.hidden();
    try {
      if (w.step == 10) w.kept[0] = h.mm(h);
    } catch (const c10::Error&) {
      w.noted.push_back(1);
    }
    return w.loss_of(h);
  }));
}

TEST_CASE("A step that continues an earlier graph stays eager") {
  const CompileReport report =
      OnEachEngine().compare([](StepWorld& w) { return w.loss_of(w.hidden() * w.kept[0]); },
                             {.before = [](StepWorld& w) { w.kept[0] = w.spare.sigmoid(); }});
  CHECK(report.replayed_steps == 0);
  CHECK_THAT(reasons_in(report), Has("made outside it"));
}

TEST_CASE("A step that keeps departing is left alone, with one message") {
  const OnEachEngine on;
  const CapturedMessages messages;
  const CompileReport report = on.compare(
      [](StepWorld& w) { return w.loss_of(w.hidden() * (w.batch.sum().item<double>() > 0 ? 1 : 2)); },
      {.steps = 150});
  CHECK(report.eager_steps == 150);
  REQUIRE(messages.warnings.size() == 1);
  CHECK_THAT(messages.warnings[0], Has("left to run eagerly") && Has("aten::item") && Has("docs/compile.md"));
}

TEST_CASE("A step that keeps changing is left alone, and told how to stop") {
  const OnEachEngine on;
  const CapturedMessages messages;
  on.compare([](StepWorld& w) { return w.loss_of(w.hidden().repeat({w.step + 1, 1})); }, {.steps = 40});
  REQUIRE(messages.warnings.size() == 1);
  CHECK_THAT(messages.warnings[0], Has("keeps changing") && Has("aten::repeat") && Has("Pad"));
}

TEST_CASE("A guard that is restored rests for as long as the saved one") {
  const CapturedMessages messages;
  const auto engine = internal::make_list_engine();
  internal::StepTally tally;
  internal::Guard saved("The step", *engine, torch::kCPU, tally);
  while (messages.warnings.empty()) saved.run([] { (void)torch::ones({1}).item<double>(); });

  internal::Guard restored("The step", *engine, torch::kCPU, tally);
  restored.load_state_dict(saved.state_dict());
  const auto steps_until_replay = [&](internal::Guard& guard) {
    int steps = 0;
    for (const int64_t before = tally.report().replayed_steps; tally.report().replayed_steps == before;
         ++steps)
      guard.run([] { (void)torch::ones({1}); });
    return steps;
  };
  const int rest = steps_until_replay(saved);
  CHECK(rest > 1000);
  CHECK(steps_until_replay(restored) == rest);
}

}  // namespace levin::testing
