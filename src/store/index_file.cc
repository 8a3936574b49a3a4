// Index's calls that touch files.

#include <algorithm>
#include <map>
#include <mutex>
#include <system_error>
#include <utility>

#include "base/file.h"
#include "index/index_core.h"
#include "rotaq/index.h"
#include "store/index_format.h"

namespace rotaq {

using namespace detail;  // NOLINT(google-build-using-namespace)
namespace fs = std::filesystem;

struct detail::Files {
  struct Known {
    Contents contents;
    std::vector<Header> attempted;  // By saves that failed at a point where they may have counted.
  };

  std::map<fs::path, Known> known;
};

namespace {

class ChangedFile final : public std::error_category {
  [[nodiscard]] const char* name() const noexcept override { return "rotaq"; }
  [[nodiscard]] std::string message(int /*code*/) const override {
    return "the file has changed since this index was loaded or saved; load it again, or save with "
           "overwrite to discard those changes";
  }
  [[nodiscard]] std::error_condition default_error_condition(int /*code*/) const noexcept override {
    return std::errc::file_exists;
  }
};

fs::path identity(const fs::path& path) { return fs::weakly_canonical(fs::absolute(path)); }

// Zero past the file's end.
Header read_header(const File& file) {
  Header header;
  file.lock(false);
  file.read(0, {reinterpret_cast<uint8_t*>(&header), sizeof header});
  file.unlock();
  return header;
}

WriteAt writer_for(const File& file) {
  return [&file](uint64_t offset, Bytes bytes) { file.write(offset, bytes); };
}

// The new extents are durable before the header names them.
void append(const fs::path& path, IndexWriter& writer, Files::Known& known) {
  const File file(path, File::Access::update);
  const uint64_t length = known.contents.header.length;
  if (file.size() > length) file.resize(length);
  Contents after;
  try {
    after = writer.write(writer_for(file));
    file.sync();
  } catch (...) {
    std::error_code ignored;
    fs::resize_file(path, length, ignored);  // Gives a full disk its space back.
    throw;
  }
  known.attempted.push_back(after.header);
  file.lock(true);
  file.write(0, after.header.bytes());
  file.sync();
  known = {std::move(after), {}};
}

// Returns whether it has brought the file up to date. Otherwise the file is to be replaced.
bool update_in_place(const fs::path& path, const Snapshot& snapshot, Files::Known& known) {
  if (!fs::exists(path)) return false;
  const File file(path, File::Access::read);
  const Header header = read_header(file);
  if (std::ranges::find(known.attempted, header) != known.attempted.end()) return false;
  if (header != known.contents.header) {
    static const ChangedFile kChanged;
    throw fs::filesystem_error("cannot save", path, std::error_code(1, kChanged));
  }
  if (file.size() < header.length) return false;
  IndexWriter writer(snapshot, known.contents);
  if (!writer.changes_anything()) return true;
  if (2 * writer.garbage() > writer.length()) return false;
  append(path, writer, known);
  return true;
}

}  // namespace

void Index::save(const fs::path& path, bool overwrite) const {
  const std::lock_guard lock(core_->saving);
  // Later rows start a new segment, so that the next save need not write these again.
  const auto snapshot = core_->change([](Change& change) {
    for (Segment& segment : change.snapshot().segments) segment.capacity = segment.rows;
  });
  Replacement replacement(path);
  if (!core_->files) core_->files = std::make_shared<Files>();
  const fs::path target = identity(path);
  const auto found = core_->files->known.find(target);
  const bool known_before = found != core_->files->known.end();
  if (known_before && !overwrite && update_in_place(target, *snapshot, found->second)) return;

  const Contents nothing;
  Contents after = IndexWriter(*snapshot, nothing).write(writer_for(replacement.file()));
  replacement.file().write(0, after.header.bytes());
  if (known_before) found->second.attempted.push_back(after.header);
  replacement.commit();
  core_->files->known[target] = {std::move(after), {}};
}

Index Index::load(const fs::path& path, bool mmap) {
  const File file(path, File::Access::read);
  Contents contents{read_header(file), {}, {}, {}};
  IndexSource source{concat("Index.load: ", text_of(path)), file.size(), {}};
  source.read = [&](uint64_t offset, std::span<uint8_t> bytes) {
    ByteReader::expect_intact(file.read(offset, bytes) == bytes.size(), source.name,
                              "it ends too early");
  };
  check_header(contents.header, source);
  if (mmap) source.mapping = std::make_shared<Mapping>(file, contents.header.length);
  auto core = std::make_unique<IndexCore>(read_index(source, contents));
  core->files = std::make_shared<Files>();
  core->files->known[identity(path)].contents = std::move(contents);
  return Index(std::move(core));
}

void Index::verify() const { core_->snapshot()->verify(); }

std::vector<uint8_t> Index::to_bytes() const {
  const auto snapshot = core_->snapshot();
  const Contents nothing;
  IndexWriter writer(*snapshot, nothing);
  std::vector<uint8_t> bytes(writer.length());
  const WriteAt write = [&](uint64_t offset, Bytes piece) {
    std::ranges::copy(piece, &bytes[offset]);
  };
  write(0, writer.write(write).header.bytes());
  return bytes;
}

Index Index::from_bytes(std::span<const uint8_t> bytes) {
  const IndexSource source{"Index.from_bytes: the data", bytes.size(),
                           [&](uint64_t offset, std::span<uint8_t> out) {
                             std::ranges::copy(bytes.subspan(offset, out.size()), out.begin());
                           }};
  Contents contents;
  source.read(
      0, {reinterpret_cast<uint8_t*>(&contents.header), std::min(bytes.size(), sizeof(Header))});
  check_header(contents.header, source);
  return Index(std::make_unique<IndexCore>(read_index(source, contents)));
}

}  // namespace rotaq
