// LibTorch's default generators belong to the whole process. Levin undoes its own draws, and no others.
#include <levin/core/activation_checkpoint.h>
#include <levin/trainer/internal/process/random_state.h>
#include <levin/trainer/trainer.h>
#include <levin/trainer/tuner/batch_size_finder.h>

#include "support/checks.h"
#include "support/device_suite/classifier.h"
#include "support/messages.h"
#include "support/simulated_gpu.h"

#include <ATen/CPUGeneratorImpl.h>

#include <future>
#include <set>

namespace levin::testing {
namespace {

int64_t draw_number(torch::Device device) {
  return torch::randint(INT64_MAX, {}, torch::dtype(torch::kLong).device(device)).item<int64_t>();
}

/// Draws on threads of its own, as a host's actor would.
struct Actor {
  void draw() { numbers.push_back(std::async(std::launch::async, draw_number, device).get()); }
  bool saw_a_number_twice() const {
    return std::set(numbers.begin(), numbers.end()).size() != numbers.size();
  }

  torch::Device device;
  std::vector<int64_t> numbers = {};
};

/// Lets the actor draw in one hook, and after the call.
struct HostOfActor : Classifier {
  HostOfActor(Actor& given, std::string name) : actor(given), hook(std::move(name)) {}

  void reach(const std::string& name) const {
    if (name == hook) actor.draw();
  }
  void on_validation_start() override { reach(context().sanity_checking() ? "sanity check" : "validation"); }
  void on_train_epoch_end() override { reach("paused epoch"); }
  void on_train_start() override { reach("tuner"); }
  std::shared_ptr<Module> replicate() const override {
    reach("replicate");
    return std::make_shared<Classifier>(options, false);
  }

  Actor& actor;
  std::string hook;
};

}  // namespace

TEST_CASE("another thread never gets the same random numbers twice") {
  const std::string hook = GENERATE("sanity check", "validation", "paused epoch", "tuner", "replicate");
  const torch::Device device = GENERATE(torch::Device(torch::kCPU), SimulatedGpus::device(0));
  CAPTURE(hook, device);
  const SimulatedGpus gpus;
  const CapturedMessages messages;
  Actor actor{device};
  HostOfActor model(actor, hook);
  const TrainerOptions options = on_devices("sim", hook == "replicate" ? std::vector{0, 1} : std::vector{0},
                                            {.max_steps = hook == "validation" ? 5 : 1});
  if (hook == "tuner") {
    scale_batch_size(options, model, [](int64_t size) { return pictures({.batch_size = size}); },
                     {.max_trials = 1, .steps_per_trial = 1});
  } else {
    Trainer(options).fit(model, pictures(), pictures({.batch_size = 46}));
  }
  actor.draw();
  CHECK(actor.numbers.size() == 2);
  CHECK_FALSE(actor.saw_a_number_twice());
}

TEST_CASE("a fork leaves no trace of what its own thread draws, seeds or sets") {
  const SimulatedGpus gpus;
  const torch::Device device = GENERATE(torch::Device(torch::kCPU), SimulatedGpus::device(1));
  internal::Generators generators({device});
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const torch::Tensor earlier = generator.get_state();
  const int64_t first = draw_number(device);
  const State before = generators.state_dict();
  {
    const internal::RandomFork fork(generators);
    torch::native_dropout(torch::rrelu(torch::randn({8}, device), 0.1, 0.3, true), 0.5, true);
    {
      const internal::RandomFork inner(generators);
      generator.set_current_seed(5);
      draw_number(device);
    }
    generator.set_state(earlier);
    CHECK(draw_number(device) == first);
    draw_number(device);
    // Neither of these draws from a generator of the fork.
    std::async(std::launch::async, [] { torch::rand({2}, at::detail::createCPUGenerator(1)); }).get();
    Actor{SimulatedGpus::device(2)}.draw();
  }
  CHECK(generators.state_dict() == before);
}

TEST_CASE("activation_checkpoint repeats its own draws beside a thread that keeps drawing") {
  const SimulatedGpus gpus;
  const torch::Device device = GENERATE(torch::Device(torch::kCPU), SimulatedGpus::device(1));
  Actor actor{device};
  Actor busy{device};
  std::atomic<bool> done = false;
  auto drawing = std::async(std::launch::async, [&] {
    while (!done) busy.numbers.push_back(draw_number(device));
  });
  int wrong_gradients = 0;
  CHECK_NOTHROW([&] {
    for (int pass = 0; pass < 20; ++pass) {
      const torch::Tensor x = torch::ones({64}, device).requires_grad_();
      const auto block = [&actor](const torch::Tensor& input) {
        actor.draw();
        const torch::Tensor half = torch::dropout(input, 0.5, true);
        actor.draw();
        return activation_checkpoint(
            [](auto inner) { return std::get<0>(torch::native_dropout(inner, 0.5, true)); }, half);
      };
      const torch::Tensor y = activation_checkpoint(block, x);
      y.sum().backward();
      wrong_gradients += x.grad().equal(y.detach()) ? 0 : 1;
    }
  }());
  done = true;
  drawing.get();
  CHECK(wrong_gradients == 0);
  actor.numbers.insert(actor.numbers.end(), busy.numbers.begin(), busy.numbers.end());
  CHECK_FALSE(actor.saw_a_number_twice());
}

TEST_CASE("activation_checkpoint repeats a function that seeds, or draws in a kernel of its own") {
  const bool seeds = GENERATE(false, true);
  const auto run = [&](bool checkpointed) {
    torch::manual_seed(1);
    const auto block = [seeds](const torch::Tensor& input) {
      const torch::Tensor half = torch::dropout(input, 0.5, true);
      if (seeds) torch::manual_seed(2);
      const uint32_t factor =
          at::detail::getDefaultCPUGenerator().get<at::CPUGeneratorImpl>()->random() % 1000;
      return torch::dropout(half, 0.5, true) * static_cast<double>(factor);
    };
    const torch::Tensor x = torch::ones({64}, torch::requires_grad());
    const torch::Tensor loss = (checkpointed ? activation_checkpoint(block, x) : block(x)).sum();
    const torch::Tensor between = torch::rand({4});
    loss.backward();
    return torch::cat({x.grad(), between, torch::rand({4})});
  };
  CHECK(run(true).equal(run(false)));
}

TEST_CASE("under dp, activation_checkpoint repeats what a replica draws on the host") {
  struct Noisy : Classifier {
    Noisy(bool given, bool seed) : Classifier({}, seed), checkpointed(given) {}
    std::shared_ptr<Module> replicate() const override {
      return std::make_shared<Noisy>(checkpointed, false);
    }
    torch::Tensor training_step(const Batch& batch, int64_t /*batch_idx*/) override {
      const auto block = [this](const torch::Tensor& x) {
        return layers->forward(x) * torch::rand({3}).to(x.device());
      };
      return (checkpointed ? activation_checkpoint(block, batch[0]) : block(batch[0])).mean();
    }
    bool checkpointed;
  };
  const SimulatedGpus gpus;
  const CapturedMessages messages;
  const auto weights = [](bool checkpointed) {
    Noisy model(checkpointed, true);
    Trainer(on_devices("sim", {0, 1}, {.max_steps = 2})).fit(model, pictures());
    return model.flat_weights();
  };
  CHECK(weights(true).allclose(weights(false), 0, 1e-7));
}

TEST_CASE("evaluation under dp leaves the generators of all its devices as they were") {
  const SimulatedGpus gpus;
  const CapturedMessages messages;
  struct Sampling : Classifier {
    using Classifier::Classifier;
    std::shared_ptr<Module> replicate() const override { return std::make_shared<Sampling>(options, false); }
    void validation_step(const Batch& batch, int64_t /*batch_idx*/) override { torch::rand_like(batch[0]); }
  } model;
  const internal::Generators generators({gpus.device(0), gpus.device(1)});
  const State before = generators.state_dict();
  Trainer(on_devices("sim", {0, 1}, {})).validate(model, pictures());
  CHECK(generators.state_dict() == before);
}

}  // namespace levin::testing
