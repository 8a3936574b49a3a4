#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "kv/cell_cache.h"
#include "kv_support.h"
#include "simd/floats.h"

namespace rotaq::test {
namespace {

using detail::Cell;
using detail::CellCache;
using detail::CellSet;
using detail::Side;
using detail::Turn;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr size_t kHeads = 2;
constexpr size_t kDim = 32;
constexpr size_t kWidth = kHeads * kDim;
constexpr size_t kCells = 8192;

using Chat = std::vector<Cell>;

Turn rotary(int64_t distance) {
  Turn turn{distance, {}};
  for (size_t i = 0; i < kDim; ++i) {
    const double angle = static_cast<double>(distance) * std::pow(0.6, i / 2);
    const double sine = i % 2 == 0 ? -std::sin(angle) : std::sin(angle);
    turn.channels.push_back({static_cast<float>(std::cos(angle)), static_cast<float>(sine), i ^ 1});
  }
  return turn;
}

detail::Input input(const Heads& heads) { return {heads, "test", "vectors"}; }

// Hands out cells as llama.cpp does, lowest first, and keeps each one's token as it was given.
struct Host {
  explicit Host(double bits)
      : cache(detail::PageFormat::make(kHeads, kDim, {.key_bits = bits, .value_bits = bits})) {}

  Cell free_cell() {
    const auto cell = static_cast<Cell>(std::ranges::find(users, 0) - users.begin());
    ++users.at(cell);
    return cell;
  }

  void drop(Chat& chat, size_t first, size_t count) {
    const auto begin = chat.begin() + static_cast<ptrdiff_t>(first);
    for (size_t i = 0; i < count; ++i) --users[chat[first + i]];
    chat.erase(begin, begin + static_cast<ptrdiff_t>(count));
  }

  // Adds a token to each of these chats in one batch. Returns the error of the last one's
  // attention.
  double step(const std::vector<Chat*>& chats) {
    const Tokens fresh = random_tokens(kHeads, chats.size(), kDim, seed += 2000);
    const Tensor queries(2 * kHeads, chats.size(), kDim, seed + 1);
    std::vector<Cell> cells;
    std::vector<CellSet> seen;
    for (size_t t = 0; t < chats.size(); ++t) {
      cells.push_back(chats[t]->emplace_back(free_cell()));
      seen.emplace_back(*chats[t]);
      copy(fresh, t, plain, cells[t]);
    }
    Tensor out(chats.size(), queries.heads, kDim);
    cache.extend(cells, input(fresh.keys.view()), input(fresh.values.view()),
                 {input(queries.view()), seen, {}, out.values.data()});

    if (!checked) return 0;

    Tensor query(queries.heads, 1, kDim);
    Tensor last(queries.heads, 1, kDim);
    for (size_t head = 0; head < queries.heads; ++head) {
      std::ranges::copy(queries.at(head, chats.size() - 1), query.at(head, 0).begin());
      std::ranges::copy(out.at(chats.size() - 1, head), last.at(head, 0).begin());
    }
    return error(last, attend(given(*chats.back()), query));
  }
  double grow(Chat& chat, size_t tokens) { return step(std::vector<Chat*>(tokens, &chat)); }

  void shift(const Chat& chat, size_t first, int32_t distance) {
    std::vector<int32_t> distances(kCells);
    const Turn turn = rotary(distance);
    for (size_t i = first; i < chat.size(); ++i) {
      distances[chat[i]] = distance;
      for (size_t head = 0; head < kHeads; ++head) {
        const auto key = plain.keys.at(head, chat[i]);
        turn.turn_key(std::vector(key.begin(), key.end()).data(), key.data());
      }
    }
    cache.move(distances, rotary);
  }

  [[nodiscard]] std::vector<uint16_t> rows(Side side, const Chat& chat) const {
    std::vector<uint16_t> halves(chat.size() * kWidth);
    for (size_t i = 0; i < chat.size(); ++i) cache.read(side, chat[i], 1, &halves[i * kWidth]);
    return halves;
  }

  // Saves the chat, and restores it in other cells.
  void relocate(Chat& chat) {
    const auto keys = rows(Side::keys, chat);
    const auto values = rows(Side::values, chat);
    Chat restored;
    for (const Cell cell : chat) copy(plain, cell, plain, restored.emplace_back(free_cell()));
    const auto view = [&](const std::vector<uint16_t>& halves) {
      return input(
          {{halves.data(), Scalar::float16, chat.size(), kDim, 2 * kWidth}, kHeads, 2 * kDim});
    };
    cache.write(restored, view(keys), view(values));
    drop(chat, 0, chat.size());
    chat = restored;
  }

  // How far the stored tokens are from the given ones.
  [[nodiscard]] double distortion(Side side, const Chat& chat) const {
    const auto halves = rows(side, chat);
    Tensor stored(kHeads, chat.size(), kDim);
    for (size_t i = 0; i < chat.size() * kHeads; ++i) {
      detail::to_floats(&halves[i * kDim], Scalar::float16, kDim,
                        stored.at(i % kHeads, i / kHeads).data());
    }
    return error(stored, side == Side::keys ? given(chat).keys : given(chat).values);
  }

  [[nodiscard]] Tokens given(const Chat& chat) const {
    Tokens tokens{{kHeads, chat.size(), kDim}, {kHeads, chat.size(), kDim}};
    for (size_t i = 0; i < chat.size(); ++i) copy(plain, chat[i], tokens, i);
    return tokens;
  }

  [[nodiscard]] size_t bytes() const {
    std::unordered_set<const void*> counted{&cache.format()};
    return cache.bytes(counted);
  }

  static void copy(const Tokens& from, size_t source, Tokens& to, size_t target) {
    for (size_t head = 0; head < kHeads; ++head) {
      std::ranges::copy(from.keys.at(head, source), to.keys.at(head, target).begin());
      std::ranges::copy(from.values.at(head, source), to.values.at(head, target).begin());
    }
  }

  CellCache cache;
  Tokens plain{{kHeads, kCells, kDim}, {kHeads, kCells, kDim}};
  std::vector<int> users = std::vector<int>(kCells);
  uint64_t seed = 0;
  bool checked = true;  // Whether `step` compares, which takes most of its time.
};

TEST(KVCells, RandomChatsFollowAPlainModel) {
  Host host(8);
  std::mt19937 random(1);
  std::array<Chat, 3> chats;
  for (size_t round = 0; round < 150; ++round) {
    Chat& chat = chats[random() % chats.size()];
    const size_t kept = random() % (chat.size() + 1);
    const size_t count = random() % (chat.size() - kept + 1);
    switch (chat.size() > 900 ? 0 : random() % 8) {
      case 0:
        host.drop(chat, kept, chat.size() - kept);
        break;
      case 1:
        host.drop(chat, kept, count);
        host.shift(chat, kept, -static_cast<int32_t>(count));
        break;
      case 2:
        host.relocate(chat);
        break;
      case 3:
        for (size_t i = 0; i < 30; ++i)
          ASSERT_LT(host.step({&chats[0], &chats[1], &chats[2]}), 0.03);
        break;
      default:
        ASSERT_LT(host.grow(chat, 1 + random() % 200), 0.03) << round;
    }
    ASSERT_LT(host.grow(chat, 1), 0.03) << round;
  }
}

TEST(KVCells, InterleavedChatsKeepTheirOwnFirstAndRecentTokensExact) {
  Host host(2);
  Chat one;
  Chat other;
  for (size_t i = 0; i < 300; ++i) host.step({&one, &other});
  host.grow(one, 500);
  for (const Chat& chat : {one, other}) {
    EXPECT_LT(host.distortion(Side::keys, {chat.begin(), chat.begin() + 4}), 1e-3);
    EXPECT_GT(host.distortion(Side::keys, {chat.begin() + 4, chat.begin() + 132}), 0.2);
    EXPECT_LT(host.distortion(Side::keys, {chat.end() - 128, chat.end()}), 1e-3);
  }
}

TEST(KVCells, ForksAndCopiesGoTheirOwnWays) {
  Host host(8);
  Chat chat;
  host.grow(chat, 300);
  Host copy = host;
  Chat copied = chat;
  copy.seed += 77;
  Chat fork = chat;
  for (size_t i = 0; i < 100; ++i) {
    ASSERT_LT(host.step({&chat, &fork}), 0.03);
    ASSERT_LT(host.grow(chat, 1), 0.03);
    ASSERT_LT(copy.grow(copied, 1), 0.03);
  }
}

TEST(KVCells, ShiftsAndRestoresAddNoError) {
  for (const double bits : {2.0, 3.5, 4.0}) {
    Host host(bits);
    Chat chat;
    host.grow(chat, 700);
    host.drop(chat, 400, 300);  // Leaves a coded page partly used.
    host.grow(chat, 500);
    const double keys = host.distortion(Side::keys, chat);
    const double values = host.distortion(Side::values, chat);
    for (size_t i = 0; i < 10; ++i) host.relocate(chat);
    EXPECT_NEAR(host.distortion(Side::keys, chat) / keys, 1, 0.05) << bits;
    EXPECT_NEAR(host.distortion(Side::values, chat) / values, 1, 0.05) << bits;
    for (size_t i = 0; i < 10; ++i) host.shift(chat, 10 + 7 * i, -3);
    EXPECT_NEAR(host.distortion(Side::keys, chat) / keys, 1, 0.05) << bits;
  }
}

TEST(KVCells, MemoryStaysBoundedWhateverIsOverwritten) {
  const auto bytes_a_token = [](const Host& host) { return host.bytes() / host.cache.size(); };
  Host fresh(4);
  Chat chat;
  fresh.grow(chat, 2000);
  const size_t usual = bytes_a_token(fresh);

  Host drafts(4);  // Takes five tokens of each eight back.
  drafts.checked = false;
  for (chat.clear(); chat.size() < 2000; drafts.drop(chat, chat.size() - 5, 5)) {
    drafts.grow(chat, 2);
    drafts.grow(chat, 6);
  }
  EXPECT_LT(bytes_a_token(drafts), 1.3 * usual);

  Host window(4);
  window.checked = false;
  for (chat.clear(); window.seed < 50 * 2000; window.grow(chat, 100)) {
    if (chat.size() >= 2000) window.drop(chat, 0, 100);
  }
  EXPECT_LT(bytes_a_token(window), 1.2 * usual);

  Host sieve(8);  // Keeps one token of each page.
  chat.clear();
  for (size_t kept = 0; kept < 400; kept += 10) {
    EXPECT_LT(sieve.grow(chat, 640), 0.03);
    for (size_t i = 1; i <= 10; ++i) sieve.drop(chat, kept + i, 63);
  }
  EXPECT_LT(sieve.bytes(), 100 * sieve.cache.format().coded_head_bytes() * kHeads);
}

TEST(KVCells, ManyAbandonedSequencesStayReadable) {
  Host host(8);
  std::vector<Chat> chats(300);
  for (Chat& chat : chats) host.grow(chat, 9);
  EXPECT_LT(host.grow(chats.front(), 1), 1e-3);
  EXPECT_EQ(host.cache.size(), 300 * 9 + 1);
}

TEST(KVCells, WhatCouldNotBeStoredIsNeverAttendedTo) {
  Host host(4);
  Chat chat;
  host.grow(chat, 10);
  Tokens bad = random_tokens(kHeads, 2, kDim);
  bad.values.at(1, 1)[5] = NAN;
  EXPECT_THAT(
      [&] {
        host.cache.write({chat.data(), 2}, input(bad.keys.view()), input(bad.values.view()));
      },
      ThrowsMessage<std::invalid_argument>(HasSubstr("NaN")));
  EXPECT_THAT([&] { host.grow(chat, 1); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("2 cells that hold no token")));
  EXPECT_EQ(host.cache.size(), 8);
}

TEST(KVCells, AMaskIsReadOrRefused) {
  std::vector<uint16_t> halves(135);
  for (size_t i = 0; i < halves.size(); ++i) halves[i] = i % 3 == 0 || i % 7 == 0 ? 0 : 0xFC00;
  const Rows mask(halves.data(), Scalar::float16, 1, halves.size());
  const CellSet set = CellSet::of_mask(mask, 0);
  for (Cell cell = 0; cell < 200; ++cell) {
    EXPECT_EQ(set.has(cell), cell < halves.size() && halves[cell] == 0);
    EXPECT_EQ((set.from(cell / 2) >> (cell - cell / 2) % 64 & 1) != 0,
              set.has(cell / 2 + (cell - cell / 2) % 64));
  }
  halves[70] = 0xBC00;
  EXPECT_THROW(CellSet::of_mask(mask, 0), std::invalid_argument);
}

}  // namespace
}  // namespace rotaq::test
