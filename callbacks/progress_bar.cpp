#include <levin/callbacks/internal/progress_line.h>
#include <levin/callbacks/progress_bar.h>
#include <levin/core/internal/text.h>
#include <levin/core/messages.h>

#include <sys/ioctl.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <utility>

namespace levin {
namespace {

size_t terminal_columns() {
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

bool terminal_reads_utf8() {
  for (const char* name : {"LC_ALL", "LC_CTYPE", "LANG"}) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return internal::to_lower(value).find("utf") != std::string::npos;
  }
  return false;
}

std::string epoch_label(const Context& context) {
  const std::string label = internal::str("Epoch ", context.current_epoch());
  return context.max_epochs() > 0 ? internal::str(label, "/", context.max_epochs() - 1) : label;
}

// The batch count at which this epoch ends, or max_steps does.
std::optional<int64_t> training_total(const Context& context, int64_t batch_idx) {
  const std::optional<int64_t> batches = context.num_training_batches();
  if (context.max_steps() < 0) return batches;
  const double allowed =
      static_cast<double>(batch_idx) + static_cast<double>(context.max_steps() - context.global_step()) *
                                           static_cast<double>(context.accumulate_grad_batches());
  return allowed < static_cast<double>(batches.value_or(INT64_MAX)) ? static_cast<int64_t>(allowed) : batches;
}

std::optional<int64_t> evaluation_total(const Context& context) {
  int64_t total = 0;
  for (const std::optional<int64_t>& batches : context.num_evaluation_batches()) {
    if (!batches) return std::nullopt;
    total += *batches;
  }
  return total;
}

}  // namespace

// A batch that draws nothing costs one look at the clock.
class ProgressBar::Display {
 public:
  Display(const ProgressBar& owner, ProgressBarOptions options) : owner_(owner), options_(options) {}

  void prepare(const Context& context) {
    enabled_ = context.is_global_zero();
    on_terminal_ = shows_status_line();
    unicode_ = terminal_reads_utf8();
    training_ = {};
  }

  void start_epoch(const Context& context) {
    training_ = {.progress = {.label = epoch_label(context)}, .since = now()};
    awaits_first_batch_ = true;
    drawn_ = now();
  }

  void start_training_batch(const Context& context, int64_t batch_idx) {
    if (!std::exchange(awaits_first_batch_, false)) return;
    training_.progress.done = batch_idx;
    training_.progress.resumed_at = batch_idx;
    training_.progress.total = training_total(context, batch_idx);
    if (on_terminal_) draw(context, training_);
  }

  void end_training_batch(const Context& context) { advance(context, training_); }

  void end_epoch(const Context& context) {
    // Data of unknown length may have ended before max_steps did.
    if (!context.num_training_batches() && context.is_last_batch()) training_.progress.total.reset();
    if (!awaits_first_batch_) leave_line(context, training_);
  }

  void start_evaluation(const Context& context, const char* name) {
    const std::string label = context.stage() == Stage::fit && !context.sanity_checking()
                                  ? epoch_label(context) + " validation"
                                  : name;
    evaluation_ = {.progress = {.label = label, .total = evaluation_total(context)}, .since = now()};
    if (context.stage() != Stage::fit || context.sanity_checking()) drawn_ = now();
    if (on_terminal_ && is_due()) draw(context, evaluation_);
  }

  void end_evaluation_batch(const Context& context) { advance(context, evaluation_); }

  void end_evaluation(const Context& context) {
    if (context.stage() != Stage::fit) {
      leave_line(context, evaluation_);
      return;
    }
    training_.paused += now() - evaluation_.since;
    if (context.sanity_checking()) clear();
  }

  void clear() const {
    if (enabled_ && on_terminal_) rank_zero_message(MessageKind::status, "");
  }

 private:
  struct Meter {
    internal::MeterReading progress = {};
    double since = 0;
    double paused = 0;
  };

  static double now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
  }

  bool is_due() const {
    return now() - drawn_ >= (on_terminal_ ? options_.refresh_secs : options_.line_secs);
  }

  void advance(const Context& context, Meter& meter) {
    internal::MeterReading& progress = meter.progress;
    ++progress.done;
    // Skipped batches and idle ranks can outrun the estimate.
    if (progress.total && progress.done > *progress.total) progress.total = progress.done;
    if (is_due()) draw(context, meter);
  }

  Metrics shown_metrics(const Context& context) const {
    return context.stage() == Stage::fit ? owner_.get_metrics(context) : Metrics();
  }

  void draw(const Context& context, Meter& meter) {
    drawn_ = now();
    if (!enabled_) return;
    meter.progress.seconds = drawn_ - meter.since - meter.paused;
    const Metrics metrics = shown_metrics(context);
    if (!on_terminal_) {
      rank_zero_print(internal::progress_line(meter.progress, metrics));
      return;
    }
    // Writing the last column makes some terminals wrap.
    rank_zero_message(MessageKind::status,
                      internal::progress_status(meter.progress, metrics, terminal_columns() - 1, unicode_));
  }

  void leave_line(const Context& context, const Meter& meter) const {
    if (!enabled_) return;
    internal::MeterReading progress = meter.progress;
    progress.seconds = now() - meter.since - meter.paused;
    rank_zero_print(internal::progress_line(progress, shown_metrics(context)));
  }

  const ProgressBar& owner_;
  ProgressBarOptions options_;
  Meter training_;
  Meter evaluation_;
  double drawn_ = 0;
  bool enabled_ = false;
  bool on_terminal_ = false;
  bool unicode_ = false;
  bool awaits_first_batch_ = false;
};

ProgressBar::ProgressBar(ProgressBarOptions options) : display_(std::make_unique<Display>(*this, options)) {
  if (options.line_secs >= 0 && options.refresh_secs >= 0) return;
  internal::misconfigured("ProgressBar: line_secs=", options.line_secs,
                          " and refresh_secs=", options.refresh_secs, " must be at least 0.");
}

ProgressBar::~ProgressBar() = default;

Metrics ProgressBar::get_metrics(const Context& context) const { return context.progress_bar_metrics(); }

void ProgressBar::setup(Context& context, Stage /*stage*/) { display_->prepare(context); }
void ProgressBar::on_exception(Context& /*context*/, const std::exception_ptr& /*error*/) {
  display_->clear();
}

void ProgressBar::on_train_epoch_start(Context& context) { display_->start_epoch(context); }
void ProgressBar::on_train_batch_start(Context& context, const Batch& /*batch*/, int64_t batch_idx) {
  display_->start_training_batch(context, batch_idx);
}
void ProgressBar::on_train_batch_end(Context& context, const torch::Tensor& /*loss*/, const Batch& /*batch*/,
                                     int64_t /*batch_idx*/) {
  display_->end_training_batch(context);
}
void ProgressBar::on_train_epoch_end(Context& context) { display_->end_epoch(context); }

void ProgressBar::on_validation_start(Context& context) {
  display_->start_evaluation(context, context.sanity_checking() ? "Sanity check" : "Validation");
}
void ProgressBar::on_validation_batch_end(Context& context, const Batch& /*batch*/, int64_t /*batch_idx*/) {
  display_->end_evaluation_batch(context);
}
void ProgressBar::on_validation_end(Context& context) { display_->end_evaluation(context); }

void ProgressBar::on_test_start(Context& context) { display_->start_evaluation(context, "Testing"); }
void ProgressBar::on_test_batch_end(Context& context, const Batch& /*batch*/, int64_t /*batch_idx*/) {
  display_->end_evaluation_batch(context);
}
void ProgressBar::on_test_end(Context& context) { display_->end_evaluation(context); }

void ProgressBar::on_predict_start(Context& context) { display_->start_evaluation(context, "Predicting"); }
void ProgressBar::on_predict_batch_end(Context& context, const Batch& /*prediction*/, const Batch& /*batch*/,
                                       int64_t /*batch_idx*/) {
  display_->end_evaluation_batch(context);
}
void ProgressBar::on_predict_end(Context& context) { display_->end_evaluation(context); }

std::shared_ptr<ProgressBar> progress_bar(ProgressBarOptions options) {
  return std::make_shared<ProgressBar>(options);
}

}  // namespace levin
