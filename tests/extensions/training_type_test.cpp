#include <levin/data/tensor_dataset.h>
#include <levin/optim/gradients.h>
#include <levin/optim/optimizers.h>
#include <levin/plugins/precision/mixed_precision.h>
#include <levin/plugins/training_type/training_type_plugin.h>
#include <levin/trainer/trainer.h>

#include "support.h"

#include <catch2/catch_test_macros.hpp>

#include <array>
#include <condition_variable>
#include <future>
#include <mutex>

namespace extensions {
namespace {

using levin::State;

constexpr int kRanks = 2;

/// Where ranks that are threads of this process meet.
class MeetingPoint {
 public:
  std::vector<State> exchange(int rank, const State& own) {
    std::unique_lock lock(mutex_);
    const int64_t round = round_;
    std::vector<State>& board = boards_[round % 2];
    board[rank] = own.map_tensors([](const torch::Tensor& tensor) { return tensor.detach().clone(); });
    if (++arrived_ == kRanks) {
      arrived_ = 0;
      ++round_;
      met_.notify_all();
    }
    if (!met_.wait_for(lock, std::chrono::seconds(60), [&] { return round_ > round; }))
      throw std::runtime_error("A rank did not come.");
    return board;
  }

 private:
  std::mutex mutex_;
  std::condition_variable met_;
  std::array<std::vector<State>, 2> boards_{std::vector<State>(kRanks), std::vector<State>(kRanks)};
  int arrived_ = 0;
  int64_t round_ = 0;
};

class ThreadCollectives : public levin::Collectives {
 public:
  ThreadCollectives(MeetingPoint& meeting, int rank) : meeting_(meeting), rank_(rank) {}

  int global_rank() const override { return rank_; }
  int local_rank() const override { return rank_; }
  int world_size() const override { return kRanks; }
  void barrier() override { all_gather_state({}); }
  torch::Tensor broadcast(const torch::Tensor& tensor, int source) override {
    return all_gather(tensor)[source];
  }
  torch::Tensor all_reduce(const torch::Tensor& tensor, levin::ReduceOp op) override {
    const torch::Tensor all = torch::stack(all_gather(tensor));
    if (op == levin::ReduceOp::min) return all.amin(0);
    if (op == levin::ReduceOp::max) return all.amax(0);
    return op == levin::ReduceOp::sum ? all.sum(0) : all.mean(0);
  }
  std::vector<torch::Tensor> all_gather(const torch::Tensor& tensor) override {
    const std::vector<State> all = all_gather_state(tensor);
    return {all[0].as_tensor(), all[1].as_tensor()};
  }
  State broadcast_state(const State& state, int source) override { return all_gather_state(state)[source]; }
  std::vector<State> all_gather_state(const State& state) override { return meeting_.exchange(rank_, state); }

 private:
  MeetingPoint& meeting_;
  int rank_;
};

/// Each rank steps on its own gradients, with its own momentum, and every second step averages the weights.
/// Clipping and overflows are judged over all ranks.
class LocalSgd : public levin::TrainingTypePlugin {
 public:
  LocalSgd(MeetingPoint& meeting, int rank) : ranks_(meeting, rank) {}

  std::string name() const override { return "local_sgd"; }
  levin::Collectives& collectives() override { return ranks_; }
  void setup(levin::Module& module, levin::Stage /*stage*/) override { module_ = &module; }
  void reduce_gradients(levin::Module& /*module*/) override {}

  torch::Tensor gradient_norm(const std::vector<torch::Tensor>& parameters) override {
    return ranks_.all_reduce(levin::optim::gradient_norm(parameters).square(), levin::ReduceOp::sum).sqrt();
  }
  torch::Tensor reduce_overflow(const torch::Tensor& found) override {
    return ranks_.all_reduce(found, levin::ReduceOp::max);
  }
  void optimizer_step(torch::optim::Optimizer& optimizer, const std::function<void()>& step) override {
    step();
    if (module_->context().global_step() % 2 == 0) return;
    const torch::NoGradGuard no_grad;
    for (const torch::Tensor& weight : levin::optim::parameters_of(optimizer)) {
      const torch::Tensor own_part = ranks_.reduce_scatter(weight, levin::ReduceOp::mean);
      weight.copy_(ranks_.all_gather_into_tensor(own_part));
    }
  }

  State optimizer_state(const torch::optim::Optimizer& optimizer,
                        const levin::optim::ParameterNamer& namer) override {
    return ranks_.all_gather_state(TrainingTypePlugin::optimizer_state(optimizer, namer));
  }
  void load_optimizer_state(torch::optim::Optimizer& optimizer, const State& state,
                            const levin::optim::ParameterNamer& namer) override {
    TrainingTypePlugin::load_optimizer_state(optimizer, state[ranks_.global_rank()], namer);
  }

 private:
  ThreadCollectives ranks_;
  levin::Module* module_ = nullptr;
};

/// Two weights from 0, whose gradient is the sample.
struct Walker : levin::Module {
  torch::Tensor training_step(const levin::Batch& batch, int64_t /*batch_idx*/) override {
    return (position * batch[0]).sum();
  }
  levin::Optimizers configure_optimizers() override {
    return levin::optim::sgd(parameters(), {.lr = 1, .momentum = 0.5});
  }

  torch::Tensor position = register_parameter("position", torch::zeros({2}));
};

/// Each rank's weights after a fit. Rank 0 gets the even rows of `samples`.
torch::Tensor fit_locally(const torch::Tensor& samples, const levin::TrainerOptions& given,
                          bool scales_loss = false) {
  MeetingPoint meeting;
  const auto fit = [&](int rank) {
    levin::TrainerOptions options = quiet(given);
    options.accelerator = "cpu";
    options.enable_checkpointing = !given.ckpt_path.empty();
    std::vector<levin::PluginChoice> plugins{std::make_shared<LocalSgd>(meeting, rank)};
    if (scales_loss) plugins.emplace_back(std::make_shared<levin::MixedPrecision>(torch::kFloat16));
    options.plugins = plugins;
    Walker model;
    levin::Trainer(options).fit(model, levin::DataLoader(levin::TensorDataset({samples})));
    return model.position.detach();
  };
  auto other = std::async(std::launch::async, fit, 1);
  const torch::Tensor own = fit(0);
  return torch::stack({own, other.get()});
}

torch::Tensor walks() { return torch::tensor({{3.F, 0.F}, {0.F, 4.F}}); }

TEST_CASE("A training type of one's own takes part in the optimizer's step") {
  CHECK(fit_locally(walks(), {.max_steps = 1}).equal(-walks()));
  // Each rank has gone 2.5 times its gradient, and then they meet half-way.
  CHECK(fit_locally(walks(), {.max_steps = 2}).equal(torch::tensor({{-3.75F, -5.F}, {-3.75F, -5.F}})));
}

TEST_CASE("A training type of one's own gives the clip norm") {
  CHECK(fit_locally(walks(), {.gradient_clip_val = 1, .max_steps = 1}).allclose(-walks() / 5));
}

TEST_CASE("A training type of one's own has all ranks skip a step that overflowed on one") {
  torch::Tensor samples = walks();
  CHECK(fit_locally(samples, {.max_steps = 1}, /*scales_loss=*/true).equal(-walks()));
  samples[1][1] = INFINITY;
  CHECK(fit_locally(samples, {.max_steps = 1}, /*scales_loss=*/true).equal(torch::zeros({2, 2})));
}

TEST_CASE("A training type of one's own saves each rank's optimizer state, and resumes exactly") {
  const TempDir folder;
  fit_locally(walks(), {.ckpt_path = "last", .default_root_dir = folder.path(), .max_steps = 2});
  CHECK(fit_locally(walks(), {.ckpt_path = "last", .default_root_dir = folder.path(), .max_steps = 3})
            .equal(fit_locally(walks(), {.max_steps = 3})));
}

}  // namespace
}  // namespace extensions
