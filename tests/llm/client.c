/* Its model counts from 1 to the stop token 5, and has 8 tokens and 8 positions. */
#include <heddle/llm.h>
#include <stdio.h>
#include <string.h>

#define EXPECT(condition)                                                    \
  if (!(condition)) {                                                        \
    fprintf(stderr, "%s does not hold: %s\n", #condition, HeddleLlmError()); \
    return 1;                                                                \
  }

static int addDigit(void* number, int32_t token) {
  *(int*)number = *(int*)number * 10 + token;
  return *(int*)number > 10000;
}

int main(int argc, char** argv) {
  const char* const bad[] = {"threads", "many", NULL};
  const char* const good[] = {"threads", "1", NULL};
  EXPECT(!HeddleLlmModelOpen(argv[1], bad) && strstr(HeddleLlmError(), "many"));
  HeddleLlmModel* model = HeddleLlmModelOpen(argv[1], good);
  EXPECT(model && HeddleLlmContextLength(model) == 8 && HeddleLlmVocabularySize(model) == 8);
  HeddleLlmSession* session = HeddleLlmSessionCreate(model);
  HeddleLlmModelDelete(model);

  const int32_t tokens[] = {7, 7, 7, 7, 7, 7, 1, 8};
  EXPECT(!HeddleLlmFeed(session, tokens, 8) && strstr(HeddleLlmError(), "no token 8"));
  const float* logits = HeddleLlmFeed(session, tokens, 7);
  EXPECT(logits && logits[1] == 50 && logits[2] == 100);
  HeddleLlmSession* other = HeddleLlmSessionFork(session);
  int digits = 0;
  EXPECT(HeddleLlmGenerate(other, NULL, addDigit, &digits) == kHeddleLlmContextFull && digits == 2);
  HeddleLlmSessionDelete(other);

  EXPECT(HeddleLlmRewind(session, 8) < 0 && HeddleLlmRewind(session, 1) == 0);
  HeddleLlmSettings settings = {.max_tokens = 2};
  EXPECT(HeddleLlmGenerate(session, &settings, addDigit, &digits) == kHeddleLlmMaxTokens);
  EXPECT(HeddleLlmGenerate(session, NULL, addDigit, &digits) == kHeddleLlmStoppedByCaller);
  EXPECT(HeddleLlmGenerate(session, NULL, addDigit, &digits) == kHeddleLlmStopToken);
  EXPECT(digits == 21234 && HeddleLlmSessionLength(session) == 5);
  settings.temperature = -1;
  EXPECT(HeddleLlmGenerate(session, &settings, addDigit, &digits) == kHeddleLlmFailed);
  HeddleLlmSessionDelete(session);
  return 0;
}
