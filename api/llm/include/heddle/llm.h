/* Language models, in tokens. Link with -lheddle_llm.
 *
 * A function that fails gives NULL or a negative number, and HeddleLlmError says why. Threads may
 * share a model. A session is for one thread at a time, and may outlive its model's handle. */
#ifndef HEDDLE_LLM_H_
#define HEDDLE_LLM_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct HeddleLlmModel HeddleLlmModel;
typedef struct HeddleLlmSession HeddleLlmSession;

/* The message of this thread's last failure. It lasts until the next one. */
const char* HeddleLlmError(void);

/* `options` is NULL, or names and values in turn and then NULL: {"threads", "2", NULL}. */
HeddleLlmModel* HeddleLlmModelOpen(const char* path, const char* const* options);
void HeddleLlmModelDelete(HeddleLlmModel* model);
int64_t HeddleLlmContextLength(const HeddleLlmModel* model);
int64_t HeddleLlmVocabularySize(const HeddleLlmModel* model);

HeddleLlmSession* HeddleLlmSessionCreate(const HeddleLlmModel* model);
/* An independent session with the same tokens. */
HeddleLlmSession* HeddleLlmSessionFork(const HeddleLlmSession* session);
void HeddleLlmSessionDelete(HeddleLlmSession* session);
int64_t HeddleLlmSessionLength(const HeddleLlmSession* session);

/* Appends tokens, and gives the logits that follow the last one, which last until the session
 * changes. After a failure, the session has the tokens that it had before. */
const float* HeddleLlmFeed(HeddleLlmSession* session, const int32_t* tokens, size_t count);
/* Keeps the first `length` tokens. Gives 0 for success. */
int HeddleLlmRewind(HeddleLlmSession* session, int64_t length);

/* All zeros is greedy, with no limit. */
typedef struct HeddleLlmSettings {
  float temperature;
  int32_t top_k; /* 0 for no limit, as for the next two. */
  float top_p;
  int64_t max_tokens;
  uint64_t seed;
  const int32_t* stop_tokens; /* Beside those whose numbers the file gives. */
  size_t stop_token_count;
} HeddleLlmSettings;

typedef enum HeddleLlmFinish {
  kHeddleLlmFailed = -1,
  kHeddleLlmStoppedByCaller = 0,
  kHeddleLlmStopToken = 1,
  kHeddleLlmMaxTokens = 2,
  kHeddleLlmContextFull = 3,
} HeddleLlmFinish;

/* Samples tokens, appends each and passes it to `on_token`, which gives 0 to go on. A stop token is
 * left out. With NULL for `settings`, it samples as the file says, with the seed 0. */
HeddleLlmFinish HeddleLlmGenerate(HeddleLlmSession* session, const HeddleLlmSettings* settings,
                                  int (*on_token)(void* user_data, int32_t token), void* user_data);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
