#include "base/file.h"

#ifdef _WIN32

#include <windows.h>

#include <algorithm>
#include <system_error>
#include <utility>
#include <vector>

namespace rotaq::detail {

namespace fs = std::filesystem;

namespace {

constexpr size_t kLargestTransfer = size_t{1} << 30;
// Locks keep others from the bytes that they cover, so ours cover one that no file reaches.
constexpr uint64_t kLockedByte = uint64_t{1} << 62;

OVERLAPPED at_offset(uint64_t offset) {
  OVERLAPPED place{};
  place.Offset = static_cast<DWORD>(offset);
  place.OffsetHigh = static_cast<DWORD>(offset >> 32);
  return place;
}

// Others may write, rename and delete the file meanwhile, as on POSIX.
HANDLE open_shared(const fs::path& path, DWORD rights, DWORD disposition, DWORD flags) {
  return CreateFileW(path.c_str(), rights, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                     nullptr, disposition, flags, nullptr);
}

[[noreturn]] void throw_last_error(const char* action, const fs::path& path) {
  const auto error = static_cast<int>(GetLastError());
  throw fs::filesystem_error(action, path, {error, std::system_category()});
}

}  // namespace

File::File(fs::path path, Access access) : path_(std::move(path)) {
  const bool create = access == Access::create;
  handle_ = open_shared(path_, GENERIC_READ | (access == Access::read ? 0 : GENERIC_WRITE),
                        create ? OPEN_ALWAYS : OPEN_EXISTING,
                        create ? FILE_FLAG_OPEN_REPARSE_POINT : FILE_ATTRIBUTE_NORMAL);
  check(handle_ != INVALID_HANDLE_VALUE, "cannot open");
}

File::~File() {
  unlock();  // Closing alone may release it only later.
  CloseHandle(handle_);
}

void File::check(bool succeeded, const char* action) const {
  if (!succeeded) throw_last_error(action, path_);
}

uint64_t File::size() const {
  LARGE_INTEGER size;
  check(GetFileSizeEx(handle_, &size), "cannot inspect");
  return size.QuadPart;
}

size_t File::read(uint64_t offset, std::span<uint8_t> bytes) const {
  size_t done = 0;
  while (done < bytes.size()) {
    OVERLAPPED place = at_offset(offset + done);
    const auto wanted = static_cast<DWORD>(std::min(bytes.size() - done, kLargestTransfer));
    DWORD count = 0;
    check(ReadFile(handle_, &bytes[done], wanted, &count, &place) ||
              GetLastError() == ERROR_HANDLE_EOF,
          "cannot read");
    if (count == 0) break;
    done += count;
  }
  return done;
}

void File::write(uint64_t offset, Bytes bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    OVERLAPPED place = at_offset(offset + done);
    const auto wanted = static_cast<DWORD>(std::min(bytes.size() - done, kLargestTransfer));
    DWORD count = 0;
    check(WriteFile(handle_, &bytes[done], wanted, &count, &place), "cannot write");
    done += count;
  }
}

void File::resize(uint64_t size) const {
  FILE_END_OF_FILE_INFO end{};
  end.EndOfFile.QuadPart = static_cast<LONGLONG>(size);
  check(SetFileInformationByHandle(handle_, FileEndOfFileInfo, &end, sizeof end), "cannot resize");
}

void File::sync() const { check(FlushFileBuffers(handle_), "cannot sync"); }

void File::lock(bool exclusive) const {
  OVERLAPPED place = at_offset(kLockedByte);
  check(LockFileEx(handle_, exclusive ? LOCKFILE_EXCLUSIVE_LOCK : 0, 0, 1, 0, &place),
        "cannot lock");
}

void File::unlock() const {
  OVERLAPPED place = at_offset(kLockedByte);
  UnlockFileEx(handle_, 0, 1, 0, &place);
}

bool File::has_its_name() const {
  BY_HANDLE_FILE_INFORMATION held;
  BY_HANDLE_FILE_INFORMATION named;
  check(GetFileInformationByHandle(handle_, &held), "cannot inspect");
  const HANDLE other = open_shared(path_, 0, OPEN_EXISTING, FILE_FLAG_OPEN_REPARSE_POINT);
  if (other == INVALID_HANDLE_VALUE) return false;
  const bool known = GetFileInformationByHandle(other, &named);
  CloseHandle(other);
  return known && named.nFileIndexLow == held.nFileIndexLow &&
         named.nFileIndexHigh == held.nFileIndexHigh;
}

void File::take_permissions(const fs::path& model) const {
  std::vector<uint8_t> security(size_t{128} << 10);  // An access list has at most 64 KiB.
  DWORD size = 0;
  check(GetFileSecurityW(model.c_str(), DACL_SECURITY_INFORMATION, security.data(),
                         static_cast<DWORD>(security.size()), &size) &&
            SetFileSecurityW(path_.c_str(), DACL_SECURITY_INFORMATION, security.data()),
        "cannot set the permissions of");
}

void File::rename(const fs::path& target) const {
  if (!MoveFileExW(path_.c_str(), target.c_str(), MOVEFILE_REPLACE_EXISTING)) {
    throw_last_error("cannot replace", target);
  }
}

// NTFS logs a file's name with the file.
void File::sync_folder() const { sync(); }

// Windows lets nothing replace a file that is mapped, so saves would fail. This reads it instead.
Mapping::Mapping(const File& file, size_t size) : copy_(size + kCacheLine) {
  file.read(0, {copy_.data(), size});
  bytes_ = {copy_.data(), size};
}

Mapping::~Mapping() = default;

}  // namespace rotaq::detail

#endif
