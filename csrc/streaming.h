/* Stores that bypass the cache, for a batch that would leave it before it is read anyway. They
 * save reading every line of the slot just to overwrite it. memcpy cannot know: it sees one row. */
#ifndef SHMLOADER_STREAMING_H
#define SHMLOADER_STREAMING_H

#include <stdint.h>
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#define CACHE_LINE 64
/* In a shorter run, the partial lines at its ends cost more than streaming saves. */
#define MIN_STREAMED_BYTES 1024

static inline void stream_bytes(char *to, const char *from, size_t size) {
#ifdef __SSE2__
    if (size >= MIN_STREAMED_BYTES) {
        size_t head = -(uintptr_t)to % CACHE_LINE;
        memcpy(to, from, head);
        to += head, from += head, size -= head;
        for (; size >= CACHE_LINE; to += CACHE_LINE, from += CACHE_LINE, size -= CACHE_LINE)
            for (int i = 0; i < 4; i++)
                _mm_stream_si128((__m128i *)to + i, _mm_loadu_si128((const __m128i *)from + i));
    }
#endif
    memcpy(to, from, size);
}

/* Streaming stores are weakly ordered; they must land before the reply is sent. */
static inline void finish_streaming(void) {
#ifdef __SSE2__
    _mm_sfence();
#endif
}

#endif
