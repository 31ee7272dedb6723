#include <levin/core/internal/text.h>
#include <levin/plugins/io/internal/checkpoint_format.h>
#include <levin/plugins/io/internal/safetensors_file.h>
#include <levin/plugins/io/internal/torch_file.h>
#include <levin/plugins/io/state_file.h>

#include <algorithm>

namespace levin {
namespace {

// Files that often turn up under the name of a checkpoint.
[[noreturn]] void refuse_foreign_file(std::string_view start) {
  using internal::file_fault;
  if (start.empty()) file_fault("it is empty.");
  if (start.starts_with("version https://git-lfs"))
    file_fault("it is a Git LFS pointer. Run `git lfs pull`.");
  if (internal::trim(start).starts_with('<')) file_fault("it is a web page, as a failed download leaves.");
  if (start.starts_with("\x1f\x8b")) file_fault("it is compressed with gzip. Unpack it first.");
  if (start.size() > 262 && start.substr(257, 5) == "ustar")
    file_fault("it is a tar archive. Unpack it first.");
  if (start.starts_with('\x80')) file_fault("it is cut short, or a plain pickle. Save it with torch.save.");
  file_fault("it is cut short, or neither a file of torch.save nor a safetensors file.");
}

void check_levin_format(const State& checkpoint) {
  const State* own = checkpoint.find(internal::kLevinKey);
  const State* version = own != nullptr ? own->find(internal::kFormatVersionKey) : nullptr;
  if (version != nullptr && version->kind() == State::Kind::integer &&
      version->as_int() > internal::kFormatVersion) {
    internal::file_fault("it has checkpoint format ", version->as_int(),
                         ", and this Levin reads formats up to ", internal::kFormatVersion,
                         ". Use a newer Levin.");
  }
}

State load_selected_state(const std::filesystem::path& path, const internal::StateSelector& select) {
  const auto checked = [&](const State& whole) {
    check_levin_format(whole);
    return select(whole);
  };
  try {
    const internal::InputFile file(path);
    const std::string start = file.read(0, std::min<uint64_t>(file.size(), 512));
    if (start.starts_with("PK\3\4")) return internal::read_torch_file(file, checked);
    if (internal::starts_legacy_torch_file(start)) return internal::read_legacy_torch_file(file, checked);
    if (internal::starts_safetensors_file(start)) return checked(internal::read_safetensors_file(file));
    refuse_foreign_file(start);
  } catch (const std::exception& error) {
    throw CheckpointError(internal::str("Cannot read ", path.string(), ": ", internal::message_of(error)));
  }
}

State select_hyperparameters(const State& checkpoint) {
  const State* found = checkpoint.find("hyper_parameters");
  // A Namespace keeps its attributes in a dict.
  if (found != nullptr && found->kind() == State::Kind::opaque) found = &found->values().front();
  return found != nullptr && found->is_dict() ? *found : State::dict();
}

}  // namespace

void save_state(const State& state, const std::filesystem::path& path) {
  try {
    internal::AtomicFile file(path);
    if (internal::to_lower(path.extension().string()) == ".safetensors") {
      internal::write_safetensors_file(state, file);
    } else {
      internal::write_torch_file(state, file);
    }
    file.commit();
  } catch (const std::exception& error) {
    throw CheckpointError(internal::str("Cannot write ", path.string(), ": ", internal::message_of(error)));
  }
}

State load_state(const std::filesystem::path& path) {
  return load_selected_state(path, [](const State& whole) { return whole; });
}

State load_hyperparameters(const std::filesystem::path& path) {
  return load_selected_state(path, select_hyperparameters);
}

}  // namespace levin
