// Saves that fail or are killed. The linker sends the library's writes and syncs through here.

#include <sys/mman.h>
#include <sys/wait.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <thread>

#include "index_support.h"

namespace {

// Counts calls from `arm` on, and fails the one numbered `failing`, or for a full disk each write
// from there on. A write that fails has written half.
struct Faults {
  void arm(size_t call, int error_number) { *this = {true, call, error_number, {}}; }
  bool strikes(char kind) {
    if (!armed) return false;
    calls += kind;
    errno = error;
    return error == ENOSPC ? calls.size() > failing && kind != 's' : calls.size() == failing + 1;
  }

  bool armed = false;
  size_t failing = 0;
  int error = 0;
  std::string calls;  // 'h' writes the header, 'w' anything else, and 's' syncs.
} faults;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {
ssize_t __real_pwrite(int file, const void* data, size_t size, off_t offset);
int __real_fsync(int file);

ssize_t __wrap_pwrite(int file, const void* data, size_t size, off_t offset) {
  if (!faults.strikes(offset == 0 ? 'h' : 'w')) return __real_pwrite(file, data, size, offset);
  // The header lies in one sector, which is written whole or not at all.
  if (offset > 0) __real_pwrite(file, data, size / 2, offset);
  errno = faults.error;
  return -1;
}
int __wrap_fsync(int file) { return faults.strikes('s') ? -1 : __real_fsync(file); }
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace rotaq::test {
namespace {

// Returns the calls of the save, and whether it failed.
std::pair<std::string, bool> save_with_fault(bool replace, size_t call, int error) {
  const Folder folder;
  const Matrix x = gaussian(1001, 16);
  Index index(x.dim);
  index.add(x.rows().slice(0, 1000));
  index.save(folder / "index");
  const std::vector<uint8_t> old = index.to_bytes();
  index.upsert(x.rows().slice(1000, 1), Ids{5});

  bool failed = false;
  faults.arm(call, error);
  try {
    index.save(folder / "index", replace);
  } catch (const std::filesystem::filesystem_error& failure) {
    failed = true;
    EXPECT_EQ(failure.code().value(), error);
  }
  faults.armed = false;
  const std::vector<uint8_t> found = Index::load(folder / "index").to_bytes();
  EXPECT_TRUE(found == index.to_bytes() || (failed && found == old));
  EXPECT_EQ(folder.files(), 1);

  index.save(folder / "index");
  EXPECT_EQ(Index::load(folder / "index").to_bytes(), index.to_bytes());
  return {faults.calls, failed};
}

TEST(Crash, AFailureAtAnyWriteOrSyncLeavesTheOldOrTheNewIndex) {
  for (const bool replace : {false, true}) {
    const std::string calls = save_with_fault(replace, SIZE_MAX - 1, EIO).first;
    // Data is durable before a header or a name points to it, and those are durable at the end.
    EXPECT_THAT(calls, testing::MatchesRegex(replace ? "w+hss" : "w+shs"));
    for (size_t call = 0; call < calls.size(); ++call) {
      EXPECT_TRUE(save_with_fault(replace, call, EIO).second);
      EXPECT_EQ(save_with_fault(replace, call, ENOSPC).second, call <= calls.find('h'));
    }
  }
}

// Adds a row and saves, until it is killed. It notes the size after each save.
[[noreturn]] void save_for_ever(const std::filesystem::path& path, const Matrix& x,
                                std::atomic<size_t>& saved) {
  Index index = Index::load(path);
  for (saved = index.size();; saved = index.size()) {
    index.add(x.rows().slice(index.size() % x.count, 1));
    index.save(path, index.size() % 3 == 0);
  }
}

TEST(Crash, AKilledSaveLeavesTheOldOrTheNewIndex) {
  const Folder folder;
  const Matrix x = gaussian(100, 16);
  index_of(x, {.bits = 8, .center = false}).save(folder / "index");
  void* shared = mmap(nullptr, 64, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  auto& saved = *new (shared) std::atomic<size_t>();
  detail::Random random(1, 0);
  size_t size = x.count;
  for (int kills = 0; kills < (kThorough ? 1000 : 30); ++kills) {
    saved = 0;
    const pid_t child = fork();
    if (child == 0) save_for_ever(folder / "index", x, saved);
    // Every other child gets to finish a save, so that the file goes through many states.
    while (saved < size + kills % 2) {
      ASSERT_EQ(waitpid(child, nullptr, WNOHANG), 0);
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    std::this_thread::sleep_for(std::chrono::microseconds(random.below(3000)));
    kill(child, SIGKILL);
    int status = 0;
    waitpid(child, &status, 0);
    ASSERT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    const Index index = Index::load(folder / "index");
    ASSERT_LE(index.size() - saved, 1);
    size = index.size();
    const size_t last = size - 1;
    ASSERT_EQ(ids_of(index.search(x.rows().slice(last % x.count, 1), 1)).at(0) % x.count,
              last % x.count);
  }
  EXPECT_LE(folder.files(), 2);
  munmap(shared, 64);
}

}  // namespace
}  // namespace rotaq::test
