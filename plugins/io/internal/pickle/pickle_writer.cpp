#include <levin/plugins/io/internal/byte_cursor.h>
#include <levin/plugins/io/internal/dtypes.h>
#include <levin/plugins/io/internal/pickle/pickle_format.h>
#include <levin/plugins/io/internal/pickle/pickle_writer.h>
#include <levin/plugins/io/internal/tensor_bytes.h>

#include <map>

namespace levin::internal {
namespace {

bool python_accepts_as_utf8(std::string_view text) {
  for (size_t i = 0; i < text.size();) {
    const auto first = static_cast<uint8_t>(text[i++]);
    if (first < 0x80) continue;
    const int length = std::countl_one(first);
    if (length < 2 || length > 4) return false;
    uint32_t code = first & (0x7FU >> length);
    for (int k = 1; k < length; ++k) {
      if (i == text.size() || (text[i] & 0xC0) != 0x80) return false;
      code = (code << 6) | (text[i++] & 0x3F);
    }
    constexpr uint32_t kSmallest[] = {0x80, 0x800, 0x10000};
    if (code < kSmallest[length - 2] || code > 0x10FFFF) return false;
  }
  return true;
}

class PickleWriter {
 public:
  Pickled run(const State& state) {
    emit(PickleOp::proto, uint8_t{2});
    value(state);
    emit(PickleOp::stop);
    return std::move(result_);
  }

 private:
  template <class... Numbers>
  void emit(Numbers... numbers) {
    append_numbers(result_.bytes, numbers...);
  }

  void value(const State& state) {
    switch (state.kind()) {
      case State::Kind::none:
        return emit(PickleOp::none);
      case State::Kind::boolean:
        return emit(state.as_bool() ? PickleOp::newtrue : PickleOp::newfalse);
      case State::Kind::integer:
        return integer(state.as_int());
      case State::Kind::real:
        return emit(PickleOp::binfloat, __builtin_bswap64(std::bit_cast<uint64_t>(state.as_double())));
      case State::Kind::string:
        return python_accepts_as_utf8(state.as_string()) ? text(state.as_string()) : bytes(state.as_string());
      case State::Kind::tensor:
        return tensor(state.as_tensor());
      case State::Kind::list:
        emit(PickleOp::empty_list);
        return items(state, PickleOp::appends);
      case State::Kind::tuple:
        return items(state, PickleOp::tuple);
      case State::Kind::dict:
        emit(PickleOp::empty_dict);
        return items(state, PickleOp::setitems);
      case State::Kind::opaque:
        return value(
            State::dict({{kOpaqueTypeKey, state.as_string()}, {kOpaqueContentsKey, state.values()[0]}}));
    }
  }

  void items(const State& container, PickleOp closing) {
    emit(PickleOp::mark);
    for (size_t i = 0; i < container.size(); ++i) {
      if (container.is_dict()) value(container.keys()[i]);
      value(container.values()[i]);
    }
    emit(closing);
  }

  void integer(int64_t number) {
    if (number >= 0 && number <= UINT8_MAX) return emit(PickleOp::binint1, static_cast<uint8_t>(number));
    if (number >= INT32_MIN && number <= INT32_MAX)
      return emit(PickleOp::binint, static_cast<int32_t>(number));
    emit(PickleOp::long1, uint8_t{8}, number);
  }

  void integers(c10::IntArrayRef numbers) {
    emit(PickleOp::mark);
    for (const int64_t number : numbers) integer(number);
    emit(PickleOp::tuple);
  }

  void text(std::string_view utf8) {
    check_limit(utf8.size(), UINT32_MAX, "bytes of text");
    emit(PickleOp::binunicode, static_cast<uint32_t>(utf8.size()));
    result_.bytes += utf8;
  }

  // Protocol 2 has no instruction for bytes: they are the Latin-1 encoding of some text.
  void bytes(std::string_view raw) {
    std::string utf8;
    for (const char letter : raw) {
      const auto byte = static_cast<uint8_t>(letter);
      if (byte >= 0x80) utf8 += static_cast<char>(0xC0 | (byte >> 6));
      utf8 += static_cast<char>(byte < 0x80 ? byte : 0x80 | (byte & 0x3F));
    }
    global("_codecs.encode");
    text(utf8);
    text("latin1");
    emit(PickleOp::tuple2, PickleOp::reduce);
  }

  void global(std::string_view name) {
    const size_t dot = name.rfind('.');
    emit(PickleOp::global);
    result_.bytes.append(name.substr(0, dot)).append("\n").append(name.substr(dot + 1)).append("\n");
  }

  // Always row-major, whatever the layout in memory: Python hands optimizer state to fused kernels
  // with the strides that it was saved with, and a view must not drag its whole storage along.
  void tensor(const torch::Tensor& source) {
    const DtypeNames& names = names_of(source.scalar_type());
    const bool typed = !names.storage.empty();
    const auto [known, added] = keys_.try_emplace(view_identity(source), result_.tensors.size());
    if (added) result_.tensors.push_back(source);

    global(typed ? "torch._utils._rebuild_tensor_v2" : "torch._utils._rebuild_tensor_v3");
    emit(PickleOp::mark, PickleOp::mark);
    text("storage");
    global(typed ? names.storage : "torch.storage.UntypedStorage");
    text(std::to_string(known->second));
    text("cpu");
    integer(source.numel() * (typed ? 1 : source.element_size()));
    emit(PickleOp::tuple, PickleOp::binpersid);
    integer(0);
    integers(source.sizes());
    integers(row_major_strides(source.sizes()));
    emit(PickleOp::newfalse);
    global("collections.OrderedDict");
    emit(PickleOp::empty_tuple, PickleOp::reduce);
    if (!typed) global(names.torch);
    emit(PickleOp::tuple, PickleOp::reduce);
  }

  Pickled result_;
  std::map<std::vector<int64_t>, size_t> keys_;
};

}  // namespace

Pickled write_pickle(const State& state) { return PickleWriter().run(state); }

}  // namespace levin::internal
