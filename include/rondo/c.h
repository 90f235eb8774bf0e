/* rondo's C interface: streaming inference on the CPU, with f32 inputs, outputs and states.
 * Link librondo.so. docs/c.md has an example.
 *
 * A function that can fail returns a status, and then has changed nothing but the message that
 * `rondo_last_error` gives. Arrays are contiguous, and counts are of elements, not bytes. */
#ifndef RONDO_C_H
#define RONDO_C_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Later versions may add statuses, so compare with RONDO_OK. */
typedef enum rondo_status {
  RONDO_OK = 0,
  RONDO_BAD_ARGUMENT = 1,
  RONDO_BAD_FILE = 2, /* It is missing or damaged, or does not hold what was asked for. */
  RONDO_OUT_OF_MEMORY = 3,
  RONDO_INTERNAL_ERROR = 4
} rondo_status;

/* The message of this thread's latest failure, or "". It lasts until this thread's next failure. */
const char* rondo_last_error(void);
const char* rondo_version(void);

/* Layers with frozen weights. Any number of threads may share one. */
typedef struct rondo_model rondo_model;

/* A null string asks for the default. Later versions may add fields at the end. */
typedef struct rondo_load_options {
  size_t struct_bytes; /* Set it to sizeof(rondo_load_options). */
  const char* layer;   /* The layer's name; needed where the file has several. */
  const char* cell;    /* Such as "rnn_relu", which PyTorch saves just as it saves "rnn_tanh". */
  /* How the matrices are held: "f32", "f16", "bf16" or "int8". By default an int8 file stays so,
   * and any other becomes f32. */
  const char* weight_dtype;
} rondo_load_options;

/* Reads a recurrent layer of a safetensors or ONNX file. `options` may be null. */
rondo_status rondo_model_load(const char* path, const rondo_load_options* options,
                              rondo_model** model);
/* The same from a file's contents, which the model does not refer to afterwards. */
rondo_status rondo_model_load_bytes(const void* file, size_t bytes,
                                    const rondo_load_options* options, rondo_model** model);
/* Its sessions stay usable. Null is ignored. */
void rondo_model_free(rondo_model* model);

/* Each size is 0 for a null model. */
int64_t rondo_model_input_width(const rondo_model* model);
int64_t rondo_model_output_width(const rondo_model* model);
int64_t rondo_model_layers(const rondo_model* model);
int64_t rondo_model_directions(const rondo_model* model);
int64_t rondo_model_h_width(const rondo_model* model);
int64_t rondo_model_c_width(const rondo_model* model); /* 0 unless the cell is an LSTM. */

/* The state and workspace of one batch of streams. One thread at a time may use it. */
typedef struct rondo_session rondo_session;

/* Makes a session at zero state. `max_steps` sizes its workspace: a longer call runs in pieces, or
 * is refused if the layers have two directions. `threads` is the most that a call uses; 0 stands
 * for every core. */
rondo_status rondo_session_create(const rondo_model* model, int64_t batch, int64_t max_steps,
                                  int threads, rondo_session** session);
/* Null is ignored. */
void rondo_session_free(rondo_session* session);

/* Continues from the state.
 *
 *   x  [steps, batch, input_width]
 *   y  [steps, batch, output_width], overwritten; must not overlap `x`
 *
 * On one thread, a call that succeeds allocates nothing, locks nothing and makes no system call. */
rondo_status rondo_session_run(rondo_session* session, const float* x, float* y, int64_t steps);

/* Zeroes the state of every sequence, or of one. */
rondo_status rondo_session_reset(rondo_session* session);
rondo_status rondo_session_reset_sequence(rondo_session* session, int64_t sequence);

/* Copies the state out or in. To leave a part alone, pass null and 0.
 *
 *   h  [layers * directions, batch, h_width]
 *   c  [layers * directions, batch, c_width] */
rondo_status rondo_session_get_state(const rondo_session* session, float* h, int64_t h_count,
                                     float* c, int64_t c_count);
rondo_status rondo_session_set_state(rondo_session* session, const float* h, int64_t h_count,
                                     const float* c, int64_t c_count);

/* Reads a tensor of a safetensors file as f32, such as the weights of the layers around the
 * recurrent ones. It must have `count` elements. Each call reads the whole file. */
rondo_status rondo_read_tensor(const char* path, const char* name, float* values, int64_t count);

#ifdef __cplusplus
}
#endif

#endif
