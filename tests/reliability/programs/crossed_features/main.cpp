// crossed_features GROUND FIRST_SEED COUNT [inductor], in an empty folder and with OMP_NUM_THREADS=1, since
// the threads that OpenMP keeps would count as left behind.
// Each seed draws a combination of features and a way to interrupt it. It must be refused at the start, or
// equal its plain counterpart. The run that is interrupted and taken up again must be the unbroken one, to
// the bit, and must leave nothing behind.
#include <levin/callbacks/lambda_callback.h>
#include <levin/core/internal/process_rank.h>
#include <levin/core/internal/text.h>
#include <levin/core/seed.h>
#include <levin/core/weights.h>
#include <levin/trainer/run_main.h>

#include "crossing.h"
#include "support/leftovers.h"
#include "support/messages.h"
#include "support/simulated_gpu.h"

#include <csignal>
#include <iostream>

namespace levin::testing {
namespace {

template <class... Parts>
void require_that(bool holds, const Parts&... what) {
  if (!holds) throw std::logic_error(c10::str(what...));
}

State weights_on_cpu(const Module& model) {
  return state_dict(model).map_tensors([](const torch::Tensor& tensor) { return tensor.cpu(); });
}

/// Leaves in `copy` what a kill would leave in `folder` now.
void copy_as_if_killed(const std::filesystem::path& folder, const std::filesystem::path& copy) {
  std::filesystem::create_directories(folder);
  std::filesystem::copy(folder, copy, std::filesystem::copy_options::recursive);
}

struct CrossedRuns {
  Crossing make(const char* name, unsigned run_seed, Variant variant = Variant::drawn) const {
    seed_everything(run_seed);
    Crossing crossing(setting, seed, variant, c10::str(seed, "/", name));
    // Building a network draws its weights, and importing one does not.
    seed_everything(run_seed);
    return crossing;
  }

  /// False if the combination is to be refused, and was.
  bool is_allowed() {
    Crossing crossing = make("refused", seed);
    description = crossing.description;
    if (crossing.refusal.empty()) return true;
    std::string message = "it was not refused";
    try {
      const Trainer trainer(crossing.options);
    } catch (const MisconfigurationException& error) {
      message = error.what();
    }
    require_that(message.find(crossing.refusal) != std::string::npos, message);
    return false;
  }

  void run_unbroken() {
    Crossing crossing = make("unbroken", seed);
    Trainer trainer(crossing.options);
    crossing.fit(trainer);
    const CompileReport report = trainer.compile_report();
    require_that(!crossing.must_replay || report.replayed_steps > report.eager_steps / 4,
                 "its steps were eager: ", internal::join(report.reasons));
    weights = weights_on_cpu(*crossing.model);
    lines = crossing.trace->lines;
    steps = trainer.global_step();
    has_profiled = crossing.options.profiler == "operators";
    require_that(weights["hidden.weight"].as_tensor().isfinite().all().item<bool>(), "it diverged");
    require_that(!torch::allclose(weights["hidden.weight"].as_tensor().to(torch::kFloat),
                                  Regressor().hidden->weight, 0, 1e-4),
                 "it learnt nothing");
    for (const State& other : trainer.collectives().all_gather_state(weights))
      require_that(other["hidden.weight"] == weights["hidden.weight"], "the ranks' weights differ");
  }

  void require_unbroken_end(const Crossing& crossing, const char* way) const {
    const auto& own = crossing.trace->lines;
    for (size_t i = 0; i < own.size(); ++i) {
      const size_t place = crossing.trace->lines_before + i;
      require_that(place < lines.size() && own[i] == lines[place], way, " went\n", own[i], "\nin place of\n",
                   place < lines.size() ? lines[place] : "ending");
    }
    require_that(weights_on_cpu(*crossing.model) == weights, way, " ended with other weights");
  }

  void run_plain() const {
    Crossing plain = make("plain", seed, Variant::plain);
    Trainer trainer(plain.options);
    plain.fit(trainer);
    if (plain.tolerance == 0) return require_unbroken_end(plain, "the plain run");
    const State own = weights_on_cpu(*plain.model);
    for (const State& name : own.keys()) {
      const auto gap = (own[name].as_tensor() - weights[name].as_tensor()).abs().max().item<double>();
      require_that(gap <= plain.tolerance, "the plain run's ", name, " differs by ", gap);
    }
  }

  /// Returns whether it has left a checkpoint.
  bool run_until_interrupted() {
    const int64_t step = 1 + seed / 3 % (steps - 2);
    Crossing stopped = make("resumed", seed);
    // A copy of the folder is not made in one instant, so nothing may write to it meanwhile.
    const bool by_kill =
        seed % 3 == 1 && !stopped.options.async_checkpointing && stopped.options.profiler != "operators";
    const bool by_signal = seed % 3 == 0;
    description += c10::str("stop_at=", step, " by_signal=", by_signal, " by_kill=", by_kill);
    const std::filesystem::path folder = stopped.options.default_root_dir;
    const std::filesystem::path killed = c10::str(seed, "/killed");
    bool is_over = false;
    const auto interrupt = [&](Context& context, const Batch&, int64_t) {
      if (context.global_step() < step || std::exchange(is_over, true)) return;
      if (by_signal && context.global_rank() == context.world_size() - 1) std::raise(SIGTERM);
      if (by_kill && context.is_global_zero()) copy_as_if_killed(folder, killed);
    };
    stopped.options.callbacks.push_back(lambda_callback({.on_train_batch_start = interrupt}));
    Trainer first(stopped.options);
    const RunOptions limit = by_signal ? RunOptions() : RunOptions{.max_steps = by_kill ? step + 2 : step};
    const StopReason reason = stopped.fit(first, limit).stop_reason;
    require_that(reason == (by_signal ? StopReason::signal : StopReason::limit_reached),
                 "it was not stopped");
    if (!by_kill) return true;
    first.collectives().barrier();
    if (first.collectives().is_global_zero()) {
      std::filesystem::remove_all(folder);
      std::filesystem::rename(killed, folder);
    }
    first.collectives().barrier();
    const bool has_checkpoint = std::ranges::any_of(
        files_below(folder), [](const std::string& file) { return file.ends_with(".ckpt"); });
    first.collectives().barrier();
    return has_checkpoint;
  }

  void run_resumed(bool has_checkpoint) const {
    Crossing resumed = make("resumed", has_checkpoint ? seed + 1 : seed);
    Trainer second(resumed.options);
    resumed.fit(second, {.ckpt_path = has_checkpoint ? "last" : ""});
    require_that((resumed.trace->lines_before > 0) == has_checkpoint, "it started afresh");
    require_unbroken_end(resumed, "the resumed run");
  }

  void check(const SimulatedGpus& gpus) {
    run_unbroken();
    run_plain();
    run_resumed(run_until_interrupted());
    // The other ranks may get here while rank zero is still writing.
    if (internal::is_rank_zero_process()) {
      for (const std::string& file : files_below(c10::str(seed)))
        require_that(!file.ends_with(".tmp"), "it left ", file);
    }
    for (const std::string& hazard : gpus.activity().hazards) require_that(false, "streams race: ", hazard);
  }

  Setting setting;
  unsigned seed;
  std::string description = {};
  State weights = {};
  std::vector<std::string> lines = {};
  int64_t steps = 0;
  bool has_profiled = false;
};

void cross_features(int argc, char** argv) {
  const std::map<std::string, Ground> grounds = {{"one_process", Ground::one_process},
                                                 {"cpu_ranks", Ground::cpu_ranks},
                                                 {"gpu_ranks", Ground::gpu_ranks},
                                                 {"sharded_cpu_ranks", Ground::sharded_cpu_ranks},
                                                 {"sharded_gpu_ranks", Ground::sharded_gpu_ranks},
                                                 {"ddp2", Ground::ddp2}};
  const bool inductor = argc == 5 && std::string_view(argv[4]) == "inductor";
  require_that((argc == 4 || inductor) && grounds.contains(argv[1]),
               "Usage: crossed_features GROUND FIRST_SEED COUNT [inductor]");
  const auto first = static_cast<unsigned>(std::stoul(argv[2]));
  const auto count = static_cast<unsigned>(std::stoul(argv[3]));
  const SimulatedGpus gpus;
  // Autograd keeps a thread for each device, and the group its own.
  torch::ones({}, SimulatedGpus::device(0)).requires_grad_().sin().backward();
  std::optional<Leftovers> leftovers;
  bool has_profiled = false;
  for (unsigned seed = first; seed < first + count; ++seed) {
    CrossedRuns runs{{grounds.at(argv[1]), inductor}, seed};
    try {
      const CapturedMessages silence;
      if (!runs.is_allowed()) continue;
      runs.check(gpus);
      // Kineto keeps a thread from its first use on.
      const bool starts_kineto = runs.has_profiled && !std::exchange(has_profiled, true);
      if (!leftovers || starts_kineto) leftovers.emplace();
      for (const std::string& line : leftovers->list()) require_that(false, "afterwards, ", line);
    } catch (const std::exception& error) {
      throw std::logic_error(c10::str("Seed ", seed, " (", runs.description, "): ", error.what()));
    }
  }
  rank_zero_print(c10::str(count, " crossings hold"));
}

}  // namespace
}  // namespace levin::testing

int main(int argc, char** argv) {
  return levin::run_main([&] { levin::testing::cross_features(argc, argv); });
}
