#include "rotaq/index.h"

#include <nanobind/stl/filesystem.h>

#include <algorithm>
#include <limits>

#include "arrays.h"
#include "base/check.h"
#include "bindings.h"
#include "index/keys.h"
#include "keys.h"
#include "settings.h"

namespace rotaq::python {
namespace {

using detail::size_of;
using nb::literals::operator""_a;
using Path = std::filesystem::path;

void construct(Index* self, int64_t dim, double bits, std::string_view metric,
               std::string_view method, std::string_view rotation, uint64_t seed, bool center,
               const Channels& outliers) {
  const IndexOptions options{bits,
                             parse_metric(metric),
                             parse_method(method),
                             parse_rotation(rotation),
                             seed,
                             center,
                             outliers.value_or(std::vector<uint32_t>())};
  const size_t size = to_size(dim, "Index: dim");
  released([&] { new (self) Index(size, options); });
}

nb::object ids_to_python(const Keys& ids, size_t first, size_t count) {
  IdArray out(ids, {count});
  out.copy(first, count, 0);
  return out.array;
}

nb::object name_of(KeyType type) {
  if (type == KeyType::none) return nb::none();
  return nb::str(type == KeyType::string ? "str" : "int");
}

void add(Index& self, nb::handle x, nb::handle ids, nb::handle labels) {
  const Vectors in(x, "Index.add: x");
  const Keys given = to_keys(ids, "Index.add: ids");
  const Keys tags = to_keys(labels, "Index.add: labels");
  released([&] { self.add(in.rows, given, tags); });
}

void upsert(Index& self, nb::handle x, nb::handle ids, nb::handle labels) {
  const Vectors in(x, "Index.upsert: x");
  const Keys given = to_keys(ids, "Index.upsert: ids");
  const Keys tags = to_keys(labels, "Index.upsert: labels");
  released([&] { self.upsert(in.rows, given, tags); });
}

void add_codes(Index& self, const Quantizer& quantizer, nb::handle codes, nb::handle ids,
               nb::handle labels) {
  const Codes in(codes, quantizer.code_size(), "Index.add_codes: codes");
  const Keys given = to_keys(ids, "Index.add_codes: ids");
  const Keys tags = to_keys(labels, "Index.add_codes: labels");
  released([&] { self.add_codes(quantizer, in.bytes(), given, tags); });
}

size_t remove(Index& self, nb::handle ids, nb::handle label) {
  detail::require(ids.is_none() != label.is_none(), "Index.remove: give either ids or a label");
  if (ids.is_none()) {
    const Key key = to_key(label, "Index.remove: labels");
    return released([&] { return self.remove_label(key); });
  }
  const Keys given = to_keys(ids, "Index.remove: ids");
  return released([&] { return self.remove(given); });
}

SearchOptions search_options(nb::handle allow, nb::handle label, std::optional<double> effort,
                             bool exhaustive) {
  SearchOptions options{to_keys(allow, "Index.search: the ids in allow")};
  if (!label.is_none()) options.label = to_key(label, "Index.search: labels");
  options.effort = effort.value_or(1);
  options.exhaustive = exhaustive;
  return options;
}

nb::tuple search(const Index& self, nb::handle queries, int64_t k, nb::handle allow,
                 nb::handle label, nb::handle rerank, std::optional<double> effort,
                 bool exhaustive) {
  const Vectors in(queries, "Index.search: queries");
  const size_t width = to_size(k, "Index.search: k");
  SearchOptions options = search_options(allow, label, effort, exhaustive);
  std::optional<Vectors> full;
  if (PyCallable_Check(rerank.ptr()) != 0) {
    options.rerank = [&](const Keys& ids) {
      const nb::gil_scoped_acquire acquire;
      return full
          .emplace(rerank(ids_to_python(ids, 0, size_of(ids))), "Index.search: what rerank returns")
          .rows;
    };
  } else if (!rerank.is_none()) {
    options.rerank = full.emplace(rerank, "Index.search: rerank").rows;
  }
  const Results results = released([&] { return self.search(in.rows, width, options); });

  const Output<float> scores(in.shape() + Shape{width});
  IdArray ids(results.ids, in.shape() + Shape{width});
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  std::ranges::fill(scores.values, self.options().metric == Metric::l2 ? kInfinity : -kInfinity);
  for (size_t q = 0; q < in.rows.count; ++q) {
    const size_t count = results.offsets[q + 1] - results.offsets[q];
    std::copy_n(results.scores.data() + results.offsets[q], count, &scores.values[q * width]);
    ids.copy(results.offsets[q], count, q * width);
  }
  return nb::make_tuple(scores.array, ids.array);
}

nb::object range_search(const Index& self, nb::handle queries, double threshold, nb::handle allow,
                        nb::handle label, std::optional<double> effort, bool exhaustive) {
  const Vectors in(queries, "Index.range_search: queries");
  const SearchOptions options = search_options(allow, label, effort, exhaustive);
  const Results results =
      released([&] { return self.range_search(in.rows, static_cast<float>(threshold), options); });
  nb::list pairs;
  for (size_t q = 0; q < in.rows.count; ++q) {
    const size_t count = results.offsets[q + 1] - results.offsets[q];
    const Output<float> scores({count});
    std::copy_n(results.scores.data() + results.offsets[q], count, scores.values.data());
    pairs.append(
        nb::make_tuple(scores.array, ids_to_python(results.ids, results.offsets[q], count)));
  }
  return in.single ? nb::object(pairs[0]) : pairs;
}

nb::object reconstruct(const Index& self, nb::handle ids) {
  const Keys given = to_keys(ids, "Index.reconstruct: ids");
  const Output<float> out(as_key(ids) ? Shape{self.dim()} : Shape{size_of(given), self.dim()});
  released([&] { self.reconstruct(given, out.values); });
  return out.array;
}

nb::list labels(const Index& self, nb::handle ids) {
  const Keys given = to_keys(ids, "Index.labels: ids");
  nb::list out;
  for (const std::optional<Key>& label : released([&] { return self.labels(given); })) {
    out.append(label ? to_python(*label) : nb::none());
  }
  return out;
}

}  // namespace

void bind_index(nb::module_& module) {
  nb::class_<Index> bound(module, "Index",
                          "Compressed vectors, searched on their codes, with no training step.\n\n"
                          "It is thread-safe, and a call that fails changes nothing.");
  const auto none = nb::none();
  bound
      .def("__init__", construct, "dim"_a, "bits"_a = 4, "metric"_a = "cosine",
           "method"_a = "trellis", "rotation"_a = "hadamard", "seed"_a = 0, "center"_a = true,
           "outliers"_a = none)
      .def_prop_ro("metric", [](const Index& self) { return name(self.options().metric); })
      .def_prop_ro("center", [](const Index& self) { return self.options().center; })
      .def_prop_ro("partitions", &Index::partitions,
                   "How many a search chooses among; 0 until it is large.")
      .def_prop_ro("id_type", [](const Index& self) { return name_of(self.id_type()); })
      .def_prop_ro("label_type", [](const Index& self) { return name_of(self.label_type()); })
      .def("__len__", &Index::size)
      .def(
          "__contains__",
          [](const Index& self, nb::handle id) {
            const std::optional<Key> key = as_key(id);
            return key && released([&] { return self.contains(*key); });
          },
          "id"_a.none())
      .def("add", add, "x"_a, "ids"_a = none, "labels"_a = none,
           "Add rows. Without ids they are numbered on from the largest so far. One label may "
           "serve all.")
      .def("add_codes", add_codes, "quantizer"_a, "codes"_a, "ids"_a = none, "labels"_a = none,
           "Add rows that a Quantizer with the same settings and no center has encoded.")
      .def("upsert", upsert, "x"_a, "ids"_a, "labels"_a = none,
           "Add rows, replacing those whose ids exist. Without labels, those keep theirs.")
      .def("remove", remove, "ids"_a = none, "label"_a = none,
           "Remove the rows with these ids, or with this label. Returns how many it found.")
      .def(
          "merge", [](Index& self, const Index& other) { released([&] { self.merge(other); }); },
          "other"_a, "Add the rows of an index with the same settings, with their codes unchanged.")
      .def("search", search, "queries"_a, "k"_a = 10, "allow"_a = none, "label"_a = none,
           "rerank"_a = none, "effort"_a = none, "exhaustive"_a = false,
           "The scores and ids of the k best rows for each query, best first.\n\n"
           "allow and label restrict the rows. rerank is the full vectors, as a matrix whose row i "
           "has id i "
           "or a function from ids to vectors, and makes the scores exact. An effort below 1 "
           "trades recall "
           "for speed. Where fewer than k rows match, the rest has id -1 or None, and the worst "
           "score.")
      .def("range_search", range_search, "queries"_a, "threshold"_a, "allow"_a = none,
           "label"_a = none, "effort"_a = none, "exhaustive"_a = false,
           "The (scores, ids) of all rows that score threshold or better; a list of those for a "
           "matrix.")
      .def("reconstruct", reconstruct, "ids"_a,
           "The stored estimates; for cosine, of the unit vectors.")
      .def(
          "ids",
          [](const Index& self) {
            const Keys ids = released([&] { return self.ids(); });
            return ids_to_python(ids, 0, size_of(ids));
          },
          "All ids, in no particular order.")
      .def("labels", labels, "ids"_a, "The label of each id, or None.")
      .def(
          "save",
          [](const Index& self, const Path& path, bool overwrite) {
            released([&] { self.save(path, overwrite); });
          },
          "path"_a, "overwrite"_a = false,
          "Save atomically and durably. To its own file it appends only what changed, and raises "
          "FileExistsError if someone else has changed that file, unless overwrite.")
      .def_static(
          "load",
          [](const Path& path, bool mmap) {
            return released([&] { return Index::load(path, mmap); });
          },
          "path"_a, "mmap"_a = false,
          "With mmap it returns at once, and checks each part at its first use.")
      .def(
          "verify", [](const Index& self) { released([&] { self.verify(); }); },
          "Check whatever a mapped index has not yet used. Raises FormatError.")
      .def("__repr__", [](nb::handle self) {
        return nb::str("<Index of {1} rows: dim={0.dim}, bits={0.bits}, metric={0.metric!r}>")
            .format(self, nb::len(self));
      });
  bind_settings(bound);
}

}  // namespace rotaq::python
