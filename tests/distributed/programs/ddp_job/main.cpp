// ddp_job FATE [Trainer flags]: a small distributed job that meets the named fate, for tests of how
// ranks start and end. Whatever befalls one rank befalls rank 1, in its fourth step.
#include <levin/callbacks/model_checkpoint.h>
#include <levin/core/messages.h>
#include <levin/core/seed.h>
#include <levin/core/weights.h>
#include <levin/data/subset.h>
#include <levin/data/tensor_dataset.h>
#include <levin/plugins/training_type/ddp.h>
#include <levin/trainer/command_line.h>
#include <levin/trainer/device_env.h>
#include <levin/trainer/run_main.h>
#include <levin/trainer/trainer.h>

#include "support/models.h"
#include "support/simulated_gpu.h"

#include <torch/torch.h>

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <sstream>
#include <thread>

namespace levin::testing {
namespace {

bool silent = false;

template <class... Parts>
void say(const Parts&... parts) {
  if (silent) return;
  std::fputs(c10::str(parts..., "\n").c_str(), stdout);
  std::fflush(stdout);
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

void stall() { std::this_thread::sleep_for(std::chrono::minutes(5)); }

struct Fated : Regressor {
  explicit Fated(std::string name) : fate(std::move(name)) {}

  std::string fate;
  torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(4));

  torch::Tensor training_step(const Batch& batch, int64_t) override {
    const int rank = context().global_rank();
    const bool now = context().global_step() == 3;
    if (now) say("rank ", rank, " is training as process ", getpid(), ".");
    if (now && rank == 0 && fate == "throw-unheard") stall();
    if (now && rank == 0 && fate == "throw-on-zero") throw std::runtime_error("rank zero's data is bad");
    if (now && rank == 1) meet_fate();
    if (now && rank == 1 && fate == "skip-early") return {};
    const torch::Tensor value = loss({norm(batch[0]), batch[1]});
    return now && rank == 1 && fate == "skip-late" ? torch::Tensor() : value;
  }

  void on_train_epoch_end() override {
    if (fate == "save-on-zero" && context().is_global_zero()) context().save_checkpoint("mine.ckpt");
  }

  void meet_fate() {
    if (fate == "throw" || fate == "throw-unheard" || fate == "throw-swallowed")
      throw std::runtime_error("sample 17 is bad");
    if (fate == "die" || (fate == "die-once" && variable("TORCHELASTIC_RESTART_COUNT") == "0"))
      std::raise(SIGKILL);
    if (fate == "exit") std::exit(0);
    if (fate == "stall") stall();
    if (fate == "stray") context().all_reduce(torch::ones({5}));
  }
};

void require_agreement(Collectives& ranks, const State& state, const char* what) {
  const std::vector<State> all = ranks.all_gather_state(state);
  if (std::ranges::count(all, all.front()) != std::ssize(all))
    throw std::logic_error(c10::str("The ranks differ in ", what));
}

void train(const std::string& fate, TrainerOptions options) {
  if (fate == "clock-seed")
    seed_everything(static_cast<uint64_t>(std::chrono::steady_clock::now().time_since_epoch().count()));
  if (!fate.ends_with("seed")) seed_everything(0);
  const torch::Tensor drawn = fate == "launched-no-seed" ? torch::zeros({4}) : torch::rand({4});
  const auto split = random_split(TensorDataset({torch::arange(100)}), {0.5, 0.5});
  if (fate == "absent" && variable("RANK") == "1") std::exit(3);
  if (fate == "late" && variable("RANK") == "1") {
    say("rank 1 is late");
    stall();
  }
  if (fate == "elsewhere") {
    std::filesystem::create_directory("inner");
    std::filesystem::current_path("inner");
  }
  if (fate == "die-once") {
    options.callbacks = {model_checkpoint({.every_n_train_steps = 1})};
    if (variable("TORCHELASTIC_RESTART_COUNT") != "0") options.ckpt_path = "last";
  }

  Trainer trainer(options);
  require_agreement(trainer.collectives(),
                    State::list({drawn, split[0]->indices(), std::filesystem::current_path().string()}),
                    "what main did");
  Fated model(fate);
  const FitResult result =
      trainer.fit(model, regression_data(48, {.batch_size = 4, .shuffle = true}), regression_data(5));
  require_agreement(trainer.collectives(), state_dict(model), "their weights");
  say("rank ", trainer.global_rank(), " of ", trainer.world_size(), " (local ", trainer.local_rank(),
      ", node ", trainer.collectives().node_rank(), ", ", trainer.device(), ") ",
      result.stop_reason == StopReason::signal ? "was stopped" : "finished", " at step ",
      trainer.global_step(), ".");
  if (trainer.is_global_zero())
    say("drew ", drawn[0].item<float>(), ", validation loss ", result.metrics["val_loss"]);

  if (fate == "linger" && trainer.global_rank() == 1) {
    std::this_thread::sleep_for(std::chrono::seconds(1));
    say("rank 1 has lingered");
  }
  if (fate == "fail-after" && trainer.global_rank() == 1)
    throw std::runtime_error("the report cannot be written");
}

void keep_own_loop(const TrainerOptions& options) {
  DeviceEnvOptions own;
  if (!variable("OWN_LOCAL_RANK").empty())
    own = {.local_rank = std::stoi(variable("OWN_LOCAL_RANK")), .world_size = 2};
  const DeviceEnv env(options, own);
  const int sum = env.all_reduce(env.to_device(torch::ones({})), ReduceOp::sum).item<int>();
  say("rank ", env.global_rank(), " of ", sum, " is on ", env.device(), ".");
}

void make_call(Collectives& ranks, const std::string& call) {
  const torch::Tensor six = torch::ones({6});
  if (call == "barrier") ranks.barrier();
  if (call == "broadcast") ranks.broadcast(six, 1);
  if (call == "mean") ranks.all_reduce(six);
  if (call == "max") ranks.all_reduce(torch::ones({2, 30}, torch::kDouble), ReduceOp::max);
  if (call == "gather") ranks.all_gather(six);
  if (call == "join") ranks.all_gather_into_tensor(six);
  if (call == "scatter") ranks.reduce_scatter(six);
  if (call == "broadcast_state") ranks.broadcast_state(1);
  if (call == "gather_state") ranks.all_gather_state(1);
}

/// `calls` lists one for each rank. All ranks make the first a few times, and then each its own.
void make_different_calls(const TrainerOptions& options, const std::string& calls) {
  std::vector<std::string> names;
  std::istringstream list(calls);
  for (std::string name; std::getline(list, name, ',');) names.push_back(name);
  const Trainer trainer(options);
  for (int repeat = 0; repeat < 3; ++repeat) make_call(trainer.collectives(), names.front());
  say("rank ", trainer.global_rank(), " is training");
  make_call(trainer.collectives(), names.at(static_cast<size_t>(trainer.global_rank())));
  say("rank ", trainer.global_rank(), " finished");
}

int64_t mebibytes_in_status(const std::string& key) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != key) continue;
  int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes / 1024;
}

void predict_much(const TrainerOptions& options) {
  struct Wide : Module {
    Batch predict_step(const Batch&, int64_t) override { return torch::ones({1 << 18}); }
  } model;
  Trainer trainer(options);
  trainer.predict(model, regression_data(2));
  const int64_t before = mebibytes_in_status("VmRSS:");
  const size_t count = trainer.predict(model, regression_data(std::stoi(variable("MEBIBYTES")))).size();
  if (trainer.is_global_zero())
    say(count, " predictions took ", mebibytes_in_status("VmHWM:") - before, " MiB");
}

/// A barrier is the very exchange that carries a step's statuses.
void time_barriers(const TrainerOptions& options) {
  const int repeats = std::stoi(variable("REPEATS"));
  const Trainer trainer(options);
  trainer.collectives().barrier();
  const auto start = std::chrono::steady_clock::now();
  for (int repeat = 0; repeat < repeats; ++repeat) trainer.collectives().barrier();
  const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
  if (trainer.is_global_zero()) say(taken.count() / repeats, " ms a barrier");
}

void run_job(int argc, char** argv) {
  if (argc < 2) throw std::invalid_argument("Usage: ddp_job FATE [Trainer flags]");
  const std::string fate = argv[1];
  silent = fate == "silent";
  TrainerOptions options = parse_args(argc - 1, argv + 1, {.enable_progress_bar = false, .max_steps = 8});
  if (variable("BACKEND") == "gloo") {
    options.plugins = std::make_shared<DDPPlugin>(
        DDPOptions{.process_group_backend = "gloo", .timeout = options.distributed_timeout});
  }
  std::optional<SimulatedGpus> gpus;
  if (options.accelerator == "sim") gpus.emplace();
  // Were the ranks to choose for themselves, they would choose differently.
  if (options.auto_select_gpus) gpus->set_free_memory(variable("RANK").empty() ? 0 : 1, 1 << 20);
  if (fate.starts_with("calls:")) return make_different_calls(options, fate.substr(6));
  if (fate == "barriers") return time_barriers(options);
  if (fate == "predict") return predict_much(options);
  if (fate == "own-loop") return keep_own_loop(options);
  try {
    train(fate, options);
  } catch (const std::exception&) {
    if (fate != "throw-swallowed") throw;
  }
}

}  // namespace
}  // namespace levin::testing

int main(int argc, char** argv) {
  return levin::run_main([&] { levin::testing::run_job(argc, argv); });
}
