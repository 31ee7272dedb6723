#include <levin/core/context.h>
#include <levin/core/internal/call_label.h>
#include <levin/core/internal/log_sink.h>
#include <levin/core/internal/run_state.h>
#include <levin/core/internal/text.h>

#include <algorithm>
#include <limits>

namespace levin {
namespace {

using internal::Phase;

/// An accumulation schedule is taken to stay as it is after this many epochs.
constexpr int64_t kMostScheduledEpochs = 1'000'000;

int64_t steps_in_all_epochs(const internal::RunState& run) {
  const auto steps_in = [&](int64_t epoch) {
    const int64_t window =
        run.accumulation_in_epoch ? run.accumulation_in_epoch(epoch) : run.accumulate_grad_batches;
    if (window < 1)
      internal::misconfigured("announce_accumulation gives ", window, " batches for epoch ", epoch, ".");
    return (*run.num_training_batches + window - 1) / window;
  };
  const int64_t scheduled = run.accumulation_in_epoch ? std::min(run.max_epochs, kMostScheduledEpochs) : 0;
  int64_t steps = 0;
  bool overflows = __builtin_mul_overflow(steps_in(scheduled), run.max_epochs - scheduled, &steps);
  for (int64_t epoch = 0; epoch < scheduled; ++epoch)
    overflows |= __builtin_add_overflow(steps, steps_in(epoch), &steps);
  return overflows ? std::numeric_limits<int64_t>::max() : steps;
}

}  // namespace

Context::Context(internal::RunState& run, internal::LogSink& sink, torch::Device device, std::mutex* turn)
    : run_(run), sink_(sink), device_(device), turn_(turn) {}

internal::RunState& Context::changing(const char* action) const {
  if (turn_ == nullptr) return run_;
  internal::misconfigured("Under dp and ddp2 a step runs once on each device, so it cannot ", action,
                          ". Do that in a hook, such as on_train_batch_end.");
}

std::unique_lock<std::mutex> Context::take_turn() const {
  return turn_ != nullptr ? std::unique_lock(*turn_) : std::unique_lock<std::mutex>();
}

Module& Context::module() const { return run_.module; }
const std::vector<std::shared_ptr<Callback>>& Context::callbacks() const { return run_.callbacks; }

int64_t Context::current_epoch() const { return run_.current_epoch(); }
int64_t Context::global_step() const { return run_.progress.global_step; }
int64_t Context::max_epochs() const { return run_.max_epochs; }
int64_t Context::max_steps() const { return run_.max_steps; }

int64_t Context::estimated_stepping_batches() const {
  if (stage() != Stage::fit)
    internal::misconfigured("estimated_stepping_batches is known only during a fit.");
  if (num_training_batches() && max_epochs() >= 0) {
    const int64_t steps = steps_in_all_epochs(run_);
    return max_steps() >= 0 ? std::min(steps, max_steps()) : steps;
  }
  if (max_steps() >= 0) return max_steps();
  internal::misconfigured(
      "estimated_stepping_batches needs max_steps, or max_epochs and training data of known length. ",
      "It is known from configure_optimizers on.");
}

std::optional<int64_t> Context::num_training_batches() const { return run_.num_training_batches; }
const std::vector<std::optional<int64_t>>& Context::num_evaluation_batches() const {
  return run_.num_evaluation_batches;
}
int64_t Context::dataloader_idx() const { return run_.dataloader_idx; }
const std::vector<int64_t>& Context::batch_indices() const { return run_.batch_indices; }
bool Context::is_last_batch() const { return run_.is_last_batch; }
bool Context::optimizer_stepped() const { return run_.optimizer_stepped; }
int64_t Context::accumulate_grad_batches() const { return run_.accumulate_grad_batches; }

void Context::set_accumulate_grad_batches(int64_t batches) {
  if (batches < 1) internal::misconfigured("accumulate_grad_batches=", batches, " must be at least 1.");
  if (run_.in_training_batches) {
    internal::misconfigured(
        "accumulate_grad_batches can change only between epochs, as in on_train_epoch_start.");
  }
  run_.accumulate_grad_batches = batches;
}

void Context::announce_accumulation(std::function<int64_t(int64_t)> batches_in_epoch) {
  run_.accumulation_in_epoch = std::move(batches_in_epoch);
}

void Context::request_stop() { *run_.should_stop = true; }
bool Context::should_stop() const { return *run_.should_stop; }

Stage Context::stage() const { return run_.stage; }
bool Context::training() const { return run_.phase == Phase::training; }
bool Context::validating() const { return run_.phase == Phase::validating; }
bool Context::sanity_checking() const { return run_.phase == Phase::sanity_checking; }
bool Context::testing() const { return run_.phase == Phase::testing; }
bool Context::predicting() const { return run_.phase == Phase::predicting; }
bool Context::enable_validation() const { return run_.enable_validation; }
bool Context::fast_dev_run() const { return run_.fast_dev_run; }

torch::Device Context::device() const { return device_; }
int Context::global_rank() const { return collectives().global_rank(); }
int Context::local_rank() const { return collectives().local_rank(); }
int Context::node_rank() const { return collectives().node_rank(); }
int Context::world_size() const { return collectives().world_size(); }
bool Context::is_global_zero() const { return collectives().is_global_zero(); }
bool Context::on_gpu() const { return run_.on_gpu; }
bool Context::single_gpu() const {
  return on_gpu() && !run_.replicates_module && run_.spans_processes == false;
}
bool Context::use_dp() const { return run_.replicates_module && run_.spans_processes == false; }
bool Context::use_ddp() const { return !run_.replicates_module && run_.spans_processes == true; }
bool Context::use_ddp2() const { return run_.replicates_module && run_.spans_processes == true; }
bool Context::use_amp() const { return run_.use_amp; }
const std::string& Context::precision() const { return run_.precision; }
Metrics Context::device_stats() const {
  const auto turn = take_turn();
  return run_.device_stats();
}

Collectives& Context::collectives() const { return run_.collectives; }
void Context::barrier() const { collectives().barrier(); }
torch::Tensor Context::broadcast(const torch::Tensor& tensor, int source) const {
  return collectives().broadcast(tensor, source);
}
torch::Tensor Context::all_reduce(const torch::Tensor& tensor, ReduceOp op) const {
  return collectives().all_reduce(tensor, op);
}
std::vector<torch::Tensor> Context::all_gather(const torch::Tensor& tensor) const {
  return collectives().all_gather(tensor);
}

const std::vector<std::shared_ptr<torch::optim::Optimizer>>& Context::optimizers() const {
  if (run_.catch_up_schedules && turn_ == nullptr) run_.catch_up_schedules();
  return run_.optimizers;
}
const std::vector<OptimizerConfig>& Context::optimizer_configs() const {
  if (run_.catch_up_schedules && turn_ == nullptr) run_.catch_up_schedules();
  return run_.optimizer_configs;
}
void Context::parameters_changed() { changing("change parameters").parameters_changed(); }

void Context::log(std::string_view name, const torch::Tensor& value, const LogOptions& options) {
  if (!value.defined()) internal::misconfigured("log(\"", name, "\") got an undefined tensor.");
  if (value.numel() != 1 || value.is_complex()) {
    internal::misconfigured("log(\"", name, "\") needs one real number, but got ", value.scalar_type(),
                            value.sizes(), ". Reduce it first, as with .mean().");
  }
  sink_.log(name, value, options);
}

void Context::log(std::string_view name, double value, const LogOptions& options) {
  sink_.log(name, value, options);
}

void Context::log(std::string_view name, const std::shared_ptr<Metric>& metric, const LogOptions& options) {
  if (!metric) internal::misconfigured("log(\"", name, "\") got a null metric.");
  sink_.log(name, metric, options);
}

Metrics Context::callback_metrics() const {
  const auto turn = take_turn();
  return run_.callback_metrics();
}
Metrics Context::progress_bar_metrics() const {
  const auto turn = take_turn();
  return run_.progress_bar_metrics();
}
bool Context::is_metric_current(std::string_view name) const {
  const auto turn = take_turn();
  return run_.is_metric_current(name);
}
bool Context::is_log_step() const { return run_.is_log_step; }
int64_t Context::logger_step() const { return run_.logger_step(); }
Logger& Context::logger() const { return run_.logger; }
bool Context::has_logger() const { return run_.has_logger; }
const std::filesystem::path& Context::log_dir() const { return run_.log_dir; }
const std::filesystem::path& Context::ckpt_path() const { return run_.ckpt_path; }

void Context::save_checkpoint(const std::filesystem::path& path, const SaveCheckpointOptions& options) {
  save_checkpoints({path}, options);
}

void Context::save_checkpoints(const std::vector<std::filesystem::path>& paths,
                               const SaveCheckpointOptions& options) {
  const internal::CallLabel label("save_checkpoint");
  changing("save a checkpoint").save_checkpoints(paths, options.weights_only);
}

bool Context::saving_failed() const { return run_.saving_failed; }
void Context::remove_checkpoint(const std::filesystem::path& path) {
  const internal::CallLabel label("remove_checkpoint");
  changing("remove a checkpoint").remove_checkpoint(path);
}

}  // namespace levin
