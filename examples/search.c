// Compresses random vectors, and finds one of them again.

#include <rotaq/rotaq.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 1000, DIM = 128, WANTED = 42 };

static void check(rotaq_status status) {
  if (status == ROTAQ_OK) return;
  fprintf(stderr, "%s\n", rotaq_last_error());
  exit(EXIT_FAILURE);
}

int main(void) {
  static float vectors[COUNT][DIM];
  for (int row = 0; row < COUNT; ++row) {
    for (int i = 0; i < DIM; ++i) vectors[row][i] = (float)(rand() % 201 - 100);
  }

  rotaq_index_options options = rotaq_index_defaults();
  options.codec.bits = 2;
  rotaq_index* index = NULL;
  check(rotaq_index_new(DIM, &options, &index));
  check(rotaq_index_add(index, &(rotaq_rows){.data = vectors, .count = COUNT, .dim = DIM}, NULL,
                        NULL));

  const rotaq_rows query = {.data = vectors[WANTED], .count = 1, .dim = DIM};
  rotaq_results* results = NULL;
  check(rotaq_index_search(index, &query, 3, NULL, &results));
  for (size_t i = 0; i < results->offsets[1]; ++i) {
    printf("row %lld has cosine %.3f\n", (long long)results->ids.integers[i], results->scores[i]);
  }

  const bool found = results->ids.integers[0] == WANTED;
  rotaq_results_free(results);
  rotaq_index_free(index);
  return found ? EXIT_SUCCESS : EXIT_FAILURE;
}
