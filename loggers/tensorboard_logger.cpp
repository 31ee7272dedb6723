#include <levin/core/internal/text.h>
#include <levin/loggers/internal/background_writer.h>
#include <levin/loggers/internal/events.h>
#include <levin/loggers/internal/log_file.h>
#include <levin/loggers/internal/log_text.h>
#include <levin/loggers/tensorboard_logger.h>

#include <charconv>
#include <chrono>

namespace levin {
namespace {

constexpr std::string_view kEventFilePrefix = "events.out.tfevents.";
constexpr int64_t kMostHistogramBins = 10000;

double wall_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// Readers take a folder's files in the order of their names, and do not go back. So `own`, which this
// logger wrote before, is continued only if it is still the last; a new one sorts after all others.
std::filesystem::path choose_event_file(const std::filesystem::path& directory,
                                        const std::filesystem::path& own) {
  std::string last;
  for (const auto& entry : std::filesystem::directory_iterator(directory)) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with(kEventFilePrefix)) last = std::max(last, name);
  }
  if (last.empty()) last = kEventFilePrefix;
  if (directory / last == own) return own;
  uint32_t last_second = 0;
  std::from_chars(last.data() + kEventFilePrefix.size(), last.data() + last.size(), last_second);
  const int64_t second = std::max(static_cast<int64_t>(wall_time()), int64_t{last_second} + 1);
  return directory / (std::string(kEventFilePrefix) + std::to_string(second) + ".levin");
}

std::string describe_logged_tensor(const torch::Tensor& tensor) {
  return tensor.defined() ? internal::str(tensor.scalar_type(), tensor.sizes()) : "an undefined tensor";
}

// A copy, as bytes [H, W, C] on the CPU.
torch::Tensor image_pixels(std::string_view name, const torch::Tensor& image) {
  torch::Tensor planes = image.defined() && image.dim() == 2 ? image.unsqueeze(0) : image;
  const bool fits = planes.defined() && planes.dim() == 3 && planes.numel() > 0 &&
                    (planes.size(0) == 1 || planes.size(0) == 3 || planes.size(0) == 4) &&
                    (planes.is_floating_point() || planes.scalar_type() == torch::kByte);
  if (!fits) {
    internal::misconfigured("log_image(\"", name,
                            "\") needs [H, W] or [C, H, W] with 1, 3 or 4 channels, of ",
                            "bytes or of floats from 0 to 1, but got ", describe_logged_tensor(image), ".");
  }
  planes = planes.detach().cpu();
  if (planes.is_floating_point()) {
    planes = planes.to(torch::kFloat).nan_to_num().clamp(0, 1).mul(255).round().to(torch::kByte);
  }
  return planes.permute({1, 2, 0}).clone(torch::MemoryFormat::Contiguous);
}

}  // namespace

struct TensorBoardLogger::Output {
  Output(std::filesystem::path file, double flush_secs)
      : path(std::move(file)), writer(flush_secs, [this] { flush(); }) {}

  /// `make_event` runs on the writer's thread.
  template <class MakeEvent>
  void post(int64_t step, size_t bytes, MakeEvent make_event) {
    writer.post([this, step, time = wall_time(),
                 make = std::move(make_event)] { records += internal::event_record(make(), time, step); },
                bytes);
  }

  void flush() {
    if (records.empty()) return;
    internal::LogFile file(path);
    if (file.size() == 0) file.append(internal::event_record(internal::version_event(), started, 0));
    file.append(records);
    records.clear();
  }

  std::filesystem::path path;
  double started = wall_time();
  State hyperparameters = State::dict();
  std::string records;
  // Last, so that its thread ends before the rest does.
  internal::BackgroundWriter writer;
};

TensorBoardLogger::TensorBoardLogger(TensorBoardLoggerOptions options) : options_(std::move(options)) {
  internal::check_flush_secs("TensorBoardLogger", options_.flush_secs);
  if (options_.histogram_bins < 1 || options_.histogram_bins > kMostHistogramBins) {
    internal::misconfigured("TensorBoardLogger: histogram_bins=", options_.histogram_bins,
                            " must be from 1 to ", kMostHistogramBins, ".");
  }
}

TensorBoardLogger::~TensorBoardLogger() = default;

TensorBoardLogger::Output& TensorBoardLogger::output() const {
  if (!output_) {
    internal::misconfigured("This TensorBoardLogger is not in a run. Log from a hook, or call start first.");
  }
  return *output_;
}

void TensorBoardLogger::start(const LoggerStart& run) {
  TensorBoardLogger::finalize("success");
  const auto directory = std::filesystem::absolute(options_.log_dir.empty() ? run.log_dir : options_.log_dir);
  std::filesystem::create_directories(directory);
  event_file_ = choose_event_file(directory, event_file_);
  output_ = std::make_unique<Output>(event_file_, options_.flush_secs);
  if (!run.resume_step) return;
  // Twice, as TensorBoard takes the first that it sees for the start of the run.
  for (int i = 0; i < 2; ++i) output_->post(*run.resume_step, 0, internal::restart_event);
}

void TensorBoardLogger::log_metrics(const Metrics& metrics, int64_t step) {
  output().post(step, metrics.size() * internal::kBytesPerMetric,
                [metrics] { return internal::scalars_event(metrics); });
}

void TensorBoardLogger::log_hyperparams(const State& hyperparameters) {
  internal::check_hyperparameters(hyperparameters);
  Output& out = output();
  if (hyperparameters.size() == 0) return;
  for (const State& key : hyperparameters.keys()) out.hyperparameters.set(key, hyperparameters[key]);
  out.post(0, 0,
           [event = internal::hyperparameters_event(out.hyperparameters, out.started)] { return event; });
}

void TensorBoardLogger::log_histogram(std::string_view name, const torch::Tensor& values, int64_t step) {
  if (!values.defined() || values.is_complex()) {
    internal::misconfigured("log_histogram(\"", name, "\") needs real numbers, but got ",
                            describe_logged_tensor(values), ".");
  }
  const torch::Tensor dense =
      values.layout() == torch::kStrided ? values.detach() : values.detach().to_dense();
  const torch::Tensor copy =
      dense.cpu().to(torch::kDouble, /*non_blocking=*/false, /*copy=*/true).contiguous();
  output().post(step, copy.nbytes(),
                [tag = std::string(name), copy, bins = static_cast<size_t>(options_.histogram_bins)] {
                  return internal::histogram_event(
                      tag, {copy.const_data_ptr<double>(), static_cast<size_t>(copy.numel())}, bins);
                });
}

void TensorBoardLogger::log_image(std::string_view name, const torch::Tensor& image, int64_t step) {
  const torch::Tensor pixels = image_pixels(name, image);
  output().post(step, pixels.nbytes(),
                [tag = std::string(name), pixels] { return internal::image_event(tag, pixels); });
}

void TensorBoardLogger::log_text(std::string_view name, std::string_view text, int64_t step) {
  output().post(step, text.size(), [tag = std::string(name), copy = std::string(text)] {
    return internal::text_event(tag, copy);
  });
}

void TensorBoardLogger::save() {
  if (output_) output_->writer.drain();
}

void TensorBoardLogger::finalize(std::string_view status) {
  const std::unique_ptr<Output> out = std::move(output_);
  if (!out) return;
  if (out->hyperparameters.size() > 0) {
    out->post(0, 0,
              [event = internal::session_end_event(status == "success", wall_time())] { return event; });
  }
  out->writer.drain();
}

std::shared_ptr<TensorBoardLogger> tensorboard_logger(TensorBoardLoggerOptions options) {
  return std::make_shared<TensorBoardLogger>(std::move(options));
}

}  // namespace levin
