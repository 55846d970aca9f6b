/* The C API of the gradc runtime. docs/c-api.md shows it in use.
 *
 * A call that can fail returns a status and leaves a message for gradc_last_error(). None aborts,
 * prints or throws. A trainer serves one thread at a time, and separate trainers share nothing.
 * A forked child may go on with any trainer for the CPU that was idle at the fork. */
#ifndef GRADC_H
#define GRADC_H

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct gradc_program gradc_program; /* from NAME_program() */
typedef struct gradc_trainer gradc_trainer;
typedef struct gradc_run_state gradc_run_state;

/* ---- Errors ---- */

typedef enum gradc_status {
  GRADC_OK = 0,
  GRADC_INVALID_ARGUMENT = 1, /* a wrong name, type, shape or setting */
  GRADC_INVALID_DATA = 2,     /* a value that the model refuses, such as a label out of range */
  GRADC_INVALID_STATE = 3,    /* a call that this program or trainer cannot serve now */
  GRADC_INCOMPATIBLE = 4,     /* an object for a newer runtime or another CPU or GPU */
  GRADC_INVALID_FILE = 5,     /* damaged, cut short, or another model's */
  GRADC_IO_ERROR = 6,
  GRADC_OUT_OF_MEMORY = 7,
  GRADC_NOT_FINITE = 8,
  GRADC_INTERNAL_ERROR = 9,
  GRADC_HOST_FAILED = 10, /* the callback of a host op or a group */
  GRADC_DEVICE_ERROR = 11 /* a call of CUDA, after which the trainer may be in any state */
} gradc_status;

/* Why this thread's latest failed call failed. Valid until the next one fails. */
const char *gradc_last_error(void);
/* For a library built on this: leaves a message for gradc_last_error(), and returns `status`. */
gradc_status gradc_report_error(gradc_status status, const char *message);

/* ---- Tensors ----
 *
 * Tensors are dense, row-major views of CPU memory. An array of them is in the order that
 * gradc_describe() lists. One that is all zero bytes, or past the count, is absent. With a program
 * for CUDA, inputs, outputs and their gradients may also be in the memory of its device. */

/* DLPack's element types, packed as code * 256 + bits. */
typedef enum gradc_type {
  GRADC_INT8 = 0x008,
  GRADC_INT16 = 0x010,
  GRADC_INT32 = 0x020,
  GRADC_INT64 = 0x040,
  GRADC_UINT8 = 0x108,
  GRADC_UINT16 = 0x110,
  GRADC_UINT32 = 0x120,
  GRADC_UINT64 = 0x140,
  GRADC_FLOAT16 = 0x210,
  GRADC_FLOAT32 = 0x220,
  GRADC_FLOAT64 = 0x240,
  GRADC_BFLOAT16 = 0x410,
  GRADC_BOOL = 0x608
} gradc_type;

/* A view of `data`. It points to `shape` and does not copy it. */
DLTensor gradc_tensor(const void *data, gradc_type type, int rank, const int64_t *shape);

/* ---- Programs ---- */

typedef enum gradc_kind { GRADC_INPUT = 0, GRADC_OUTPUT = 1, GRADC_PARAMETER = 2 } gradc_kind;

typedef struct gradc_tensor_info {
  const char *name;
  gradc_type type;
  int rank;
  const int64_t *max_shape; /* the largest extents; a parameter's are fixed */
  int has_gradient;         /* for a parameter: it trains */
  int loss_only;            /* an input that gradc_infer() does not need */
} gradc_tensor_info;

size_t gradc_count(const gradc_program *program, gradc_kind kind);
gradc_status gradc_describe(const gradc_program *program, gradc_kind kind, size_t index,
                            gradc_tensor_info *info);
gradc_status gradc_find(const gradc_program *program, gradc_kind kind, const char *name,
                        size_t *index);

/* The instruction-set features that the runtime can check, by LLVM's names. Ends with NULL. A
 * program that needs any other is refused. */
const char *const *gradc_checkable_cpu_features(void);
/* The features of the code that this processor would run, joined by commas. Of an object that was
 * compiled for several processors, that is the best variant. */
gradc_status gradc_chosen_cpu_features(const gradc_program *program, const char **features);

/* ---- Host ops: the nodes that `gradc compile --partition` left to the application ---- */

/* The tensors are the program's own memory, and last until the callback returns. One is absent
 * where the node leaves it out, an output's gradient where it is all zeros, and an input's where
 * none is wanted. */
typedef struct gradc_host_call {
  const char *domain;
  const char *op;
  const char *node;
  const char *attributes; /* a JSON object */
  size_t input_count;
  size_t output_count;
  const DLTensor *inputs;
  const DLTensor *outputs;          /* forward fills these; backward may read them */
  const DLTensor *output_gradients; /* NULL in forward */
  const DLTensor *input_gradients;  /* NULL in forward; backward overwrites these */
} gradc_host_call;

/* Returns NULL, or else why it failed; that text is copied at once. It runs on the thread that
 * called the trainer, and must not use that trainer. Equal inputs must give equal results. */
typedef const char *(*gradc_host_function)(void *context, const gradc_host_call *call);

typedef struct gradc_host_op {
  const char *domain; /* NULL or empty for ONNX's own */
  const char *op;
  gradc_host_function forward;
  gradc_host_function backward; /* needed only if a gradient passes through the op */
  void *context;
} gradc_host_op;

/* ---- Set-up ---- */

typedef void (*gradc_job)(void *job_context, int64_t index);

/* Zero means the default for every field. */
typedef struct gradc_options {
  /* The default is OpenMP's: OMP_NUM_THREADS, or every processor that this process may use. */
  int threads;
  /* Both or neither. The default maps pages that cost nothing until they are touched. */
  void *(*allocate)(void *context, size_t bytes, size_t alignment);
  void (*deallocate)(void *context, void *memory, size_t bytes);
  /* Calls job(job_context, i) for each i below count, on any threads, and waits for them all.
   * count is at most `threads`. The default is OpenMP. */
  void (*parallel_for)(void *context, int64_t count, gradc_job job, void *job_context);
  void *context; /* handed to the three functions above */
  /* An embedding table's gradient holds only the rows that were touched. It has room for those of
   * this many backward passes between two calls of gradc_zero_grad(). The default is 16.
   * average_batches has room for the inputs of as many, and allocates for any more. */
  int accumulated_steps;
  /* Read only while the trainer is made, which fails if a callback is missing. */
  const gradc_host_op *host_ops;
  size_t host_op_count;
  /* For a program for CUDA: which device, and whether float32 products may round to TF32. */
  int device;
  int allow_tf32;
} gradc_options;

typedef struct gradc_memory {
  size_t parameter_bytes;
  size_t gradient_bytes; /* a fused gradc_step() never touches these */
  size_t optimizer_bytes;
  size_t workspace_bytes; /* what a step uses, or inference in a program that does not train */
  size_t partial_bytes;   /* what gradc_forward() and gradc_backward() use in place of that */
  size_t spare_bytes;     /* stand-ins for absent outputs and gradients, touched only if used */
  size_t total_bytes;     /* the one block that a trainer reserves, enough for every call */
  size_t run_state_bytes; /* what each live run state adds */
  size_t device_bytes; /* what a program for CUDA always adds: its inputs, and room for libraries */
} gradc_memory;

enum { GRADC_MAX_THREADS = 1024 };
/* What a `threads` of 0 stands for. */
int gradc_default_threads(void);

/* How many CUDA devices there are. It fails without a driver, and gives 0 without gradc::cuda. */
gradc_status gradc_device_count(int *count);

/* `options` may be NULL here and below. */
gradc_status gradc_memory_needed(const gradc_program *program, const gradc_options *options,
                                 gradc_memory *memory);

/* `weights` is NAME.safetensors or a checkpoint. With NULL, the trainer refuses to run until every
 * parameter has been loaded or set. */
gradc_status gradc_trainer_create(const gradc_program *program, const char *weights,
                                  const gradc_options *options, gradc_trainer **trainer);
gradc_status gradc_trainer_create_from_memory(const gradc_program *program, const void *weights,
                                              size_t size, const gradc_options *options,
                                              gradc_trainer **trainer);
void gradc_trainer_destroy(gradc_trainer *trainer);
/* Of an object for several processors, this gives the variant that runs. */
gradc_status gradc_get_program(const gradc_trainer *trainer, const gradc_program **program);

/* Calls `trace` on the calling thread after each kernel, with its index in the "launches" of
 * NAME.json. NULL turns it off. */
typedef void (*gradc_trace)(void *context, int64_t launch);
gradc_status gradc_set_trace(gradc_trainer *trainer, gradc_trace trace, void *context);

/* ---- Settings ---- */

typedef enum gradc_schedule {
  GRADC_SCHEDULE_CONSTANT = 0, /* each rises from 0 over warmup_steps */
  GRADC_SCHEDULE_LINEAR = 1,   /* these two then fall to 0 at total_steps, and refuse to go on */
  GRADC_SCHEDULE_COSINE = 2
} gradc_schedule;

typedef struct gradc_settings {
  double learning_rate; /* before the schedule */
  double weight_decay;
  double beta1;
  double beta2;
  double epsilon;
  int bias_correction;
  double momentum;
  int nesterov;
  double clip_norm; /* 0 is off */
  gradc_schedule schedule;
  int64_t warmup_steps;
  int64_t total_steps;
  uint64_t seed;
  /* Drops an update whose loss or gradient is not finite, and its changes to running statistics. */
  int skip_non_finite;
  /* Makes accumulated gradients those of one large batch under a mean loss: each
   * gradc_train_step() counts by its loss_weight, and the sum is divided by their total. If the
   * means of several losses divide by counts that are not in proportion, the batches run a second
   * time when the gradients are needed. */
  int average_batches;
} gradc_settings;

gradc_status gradc_get_settings(const gradc_trainer *trainer, gradc_settings *settings);
gradc_status gradc_set_settings(gradc_trainer *trainer, const gradc_settings *settings);

/* Sets the factor on the learning rate, and so on weight decay, of each trainable parameter whose
 * name or author's name matches the glob `pattern`. It fails if there is none. Factors start as 1,
 * a later call replaces an earlier one's, and checkpoints keep them with the settings. */
gradc_status gradc_set_lr_scale(gradc_trainer *trainer, const char *pattern, double factor);
gradc_status gradc_get_lr_scale(const gradc_trainer *trainer, const char *name, double *factor);

typedef struct gradc_progress {
  int64_t step;    /* updates made; drives the schedule and bias correction */
  int64_t skipped; /* updates dropped by skip_non_finite */
  int64_t passes;  /* forward passes in training mode; with the seed, selects the dropout masks */
  int64_t epoch;   /* the application's position in its data, which checkpoints keep for it */
  int64_t sample;
} gradc_progress;

gradc_status gradc_get_progress(const gradc_trainer *trainer, gradc_progress *progress);
gradc_status gradc_set_progress(gradc_trainer *trainer, const gradc_progress *progress);

/* ---- The loop ----
 *
 * None of these allocates. One that fails has changed no parameter, gradient or moment. `result`
 * may be NULL, and any output may be absent. */

typedef struct gradc_result {
  double loss;
  double loss_weight;   /* what the loss is a mean over, such as the valid labels; 1 for a sum */
  double gradient_norm; /* before clipping; -1 where it was not measured, as in a fused step */
  double learning_rate; /* of this update, after the schedule and before any lr scale */
  int finite;           /* 0 if the loss or the gradient norm is not finite */
  int updated;          /* 1 if the optimizer ran */
} gradc_result;

/* Adds `scale` times the gradient of the loss to the stored gradients. */
gradc_status gradc_train_step(gradc_trainer *trainer, const DLTensor *inputs, size_t input_count,
                              double scale, gradc_result *result);
/* Updates the parameters from the stored gradients, and keeps those. */
gradc_status gradc_optimizer_step(gradc_trainer *trainer, gradc_result *result);
/* Writes no memory: the next gradient overwrites. */
gradc_status gradc_zero_grad(gradc_trainer *trainer);
/* The three above in turn. They run as one fused pass if no gradient is stored and neither clipping
 * nor skip_non_finite is on. */
gradc_status gradc_step(gradc_trainer *trainer, const DLTensor *inputs, size_t input_count,
                        gradc_result *result);
/* Outputs and loss, in inference mode. */
gradc_status gradc_eval_step(gradc_trainer *trainer, const DLTensor *inputs, size_t input_count,
                             const DLTensor *outputs, size_t output_count, gradc_result *result);
/* Outputs, in inference mode. Needs no labels. */
gradc_status gradc_infer(gradc_trainer *trainer, const DLTensor *inputs, size_t input_count,
                         const DLTensor *outputs, size_t output_count);
/* Forgets the moments and returns to step 0. */
gradc_status gradc_reset_optimizer(gradc_trainer *trainer);

/* Writes the extents that an output has for these inputs, whose data is not read. One that depends
 * on data has its largest value. */
gradc_status gradc_output_shape(gradc_trainer *trainer, const DLTensor *inputs, size_t input_count,
                                size_t output, int64_t *shape, size_t capacity);

/* Writes the extents that an output had in the call just before this one. Its elements lie densely
 * in that shape, at the start of its tensor, and its gradient has that shape. */
gradc_status gradc_last_output_shape(gradc_trainer *trainer, size_t output, int64_t *shape,
                                     size_t capacity);

/* The present value of one of the manifest's `computed` extents, such as the number of real tokens.
 * It is for a trace callback, and is 0 until the call has computed it. */
gradc_status gradc_computed_extent(gradc_trainer *trainer, size_t index, int64_t *extent);

/* ---- Features: what the frozen start of a model makes of each sample ----
 *
 * They are the same in any batch, so a loop may keep them for its later epochs, as gradc_fit does.
 * Calls that are given none compute them. */

typedef enum gradc_phase {
  GRADC_TRAINING,  /* gradc_step and gradc_train_step */
  GRADC_EVALUATION /* gradc_eval_step */
} gradc_phase;

typedef struct gradc_features_info {
  size_t sample_bytes; /* 0 if the model has none in this phase */
  /* Bit i is set if a call that is given features reads only the shape of input i. */
  uint64_t unread_inputs;
  uint64_t version; /* rises when a frozen parameter is written, which makes features stale */
} gradc_features_info;

/* For inputs of these shapes, whose data is not read. */
gradc_status gradc_describe_features(gradc_trainer *trainer, gradc_phase phase,
                                     const DLTensor *inputs, size_t input_count,
                                     gradc_features_info *info);
/* Writes those of each sample of a batch with its labels, one after another, to `bytes` bytes. */
gradc_status gradc_compute_features(gradc_trainer *trainer, gradc_phase phase,
                                    const DLTensor *inputs, size_t input_count, void *features,
                                    size_t bytes);
/* Copies them for the next call of that phase alone. */
gradc_status gradc_use_features(gradc_trainer *trainer, gradc_phase phase, const void *features,
                                size_t bytes);

/* ---- Data-parallel training: trainers of one program that each take a part of the batch ---- */

typedef struct gradc_group {
  int rank; /* this member's number, from 0 to size - 1 */
  int size;
  /* Replaces each value by its sum over all members, with the same bits for each. `values` is host
   * memory: at most 8 MB of GRADC_FLOAT32, GRADC_FLOAT64 or GRADC_INT64. Returns NULL, or else why
   * it failed. It runs on the thread that called the trainer, and must not use that trainer. */
  const char *(*sum)(void *context, void *values, size_t count, gradc_type type);
  void *context;
  /* For a loss that is a sum: adds the members' gradients, which are otherwise averaged. */
  int add_gradients;
} gradc_group;

/* Every member calls this. It clears the stored gradients, and copies rank 0's parameters, moments,
 * settings and progress to the others. From then on all members must make the same updates, because
 * each gradc_optimizer_step() and gradc_step() waits for the others. NULL leaves the group. */
gradc_status gradc_join_group(gradc_trainer *trainer, const gradc_group *group);
/* Replaces the stored gradients, the loss and the running statistics by the group's. An update does
 * this itself if it has not been done. A member that made no pass counts for nothing. If `sum`
 * fails, the stored gradients are cleared. */
gradc_status gradc_reduce_gradients(gradc_trainer *trainer);

/* ---- Partial runs ---- */

/* Runs forward in training mode. The caller owns `*state`, which needs neither the inputs nor the
 * outputs to stay alive. */
gradc_status gradc_forward(gradc_trainer *trainer, const DLTensor *inputs, size_t input_count,
                           const DLTensor *outputs, size_t output_count, gradc_result *result,
                           gradc_run_state **state);
/* Adds to the stored gradients, starting from the outputs' gradients (absent means zeros) and from
 * `loss_scale` if the program has a loss. `input_gradients` is indexed like the inputs. A state
 * serves once, and only while the parameters have not changed. It must still be destroyed. */
gradc_status gradc_backward(gradc_trainer *trainer, gradc_run_state *state,
                            const DLTensor *output_gradients, size_t output_count,
                            double loss_scale, const DLTensor *input_gradients, size_t input_count);

/* Forward and backward are each one partition, unless --cut or host ops split them further. */
typedef struct gradc_partition_info {
  const char *cut; /* the tensor whose --cut ends it, or an empty text */
  int backward;
  int calls_host;
  int reads_inputs;
  /* Nothing up to its end depends on what training changes. A state from there has only
   * state_bytes, and serves any number of runs until a frozen parameter is set or loaded. */
  int reusable;
  size_t state_bytes;
} gradc_partition_info;

/* 0 for a program without gradients. */
size_t gradc_partition_count(const gradc_program *program);
gradc_status gradc_describe_partition(const gradc_program *program, size_t index,
                                      gradc_partition_info *info);

/* The arguments of gradc_forward() and gradc_backward(). The first partition, and any other that
 * reads_inputs, needs the inputs. Where several ranges share the forward or the backward
 * partitions, give each the same outputs or gradients. */
typedef struct gradc_range_tensors {
  const DLTensor *inputs;
  size_t input_count;
  const DLTensor *outputs;
  size_t output_count;
  const DLTensor *output_gradients;
  size_t output_gradient_count;
  const DLTensor *input_gradients;
  size_t input_gradient_count;
  double loss_scale;
} gradc_range_tensors;

/* Runs the partitions from where `from` stopped, or from the first if it is NULL, up to but not
 * including `end`. That uses `from` up, unless it is reusable. `*to` is a new state that the caller
 * owns, or NULL after the last partition. `result` and `to` may be NULL. */
gradc_status gradc_run_partitions(gradc_trainer *trainer, gradc_run_state *from, size_t end,
                                  const gradc_range_tensors *tensors, gradc_result *result,
                                  gradc_run_state **to);

/* A state may outlive its trainer. */
void gradc_run_state_destroy(gradc_run_state *state);

/* ---- Parameters and gradients, always in the ONNX layout ---- */

gradc_status gradc_get_parameter(const gradc_trainer *trainer, const char *name,
                                 const DLTensor *value);
gradc_status gradc_set_parameter(gradc_trainer *trainer, const char *name, const DLTensor *value);
/* Also takes the name of an input with a gradient, for the latest gradc_train_step(). */
gradc_status gradc_get_gradient(const gradc_trainer *trainer, const char *name,
                                const DLTensor *value);
gradc_status gradc_set_gradient(gradc_trainer *trainer, const char *name, const DLTensor *value);

/* A flat buffer holds floating-point tensors as float32, end to end, in byte order of names. */
typedef enum gradc_flat {
  GRADC_FLAT_ALL = 0,
  GRADC_FLAT_TRAINABLE = 1,
  GRADC_FLAT_GRADIENTS = 2 /* laid out as GRADC_FLAT_TRAINABLE */
} gradc_flat;

/* `hash` covers names and shapes, so two parties can tell that their buffers agree. `offsets` gets
 * one entry for each parameter, -1 if it is left out. Any of the three may be NULL. */
gradc_status gradc_flat_layout(const gradc_program *program, gradc_flat which, size_t *count,
                               uint64_t *hash, int64_t *offsets);
gradc_status gradc_get_flat(const gradc_trainer *trainer, gradc_flat which, float *values,
                            size_t count);
gradc_status gradc_set_flat(gradc_trainer *trainer, gradc_flat which, const float *values,
                            size_t count);

/* ---- Properties: the application's own values, kept in checkpoints ---- */

typedef enum gradc_property_type {
  GRADC_PROPERTY_INT = 0,
  GRADC_PROPERTY_FLOAT = 1,
  GRADC_PROPERTY_STRING = 2
} gradc_property_type;

/* Strings are UTF-8. Those read from a trainer last until its properties next change. */
typedef struct gradc_property {
  const char *name;
  gradc_property_type type;
  int64_t int_value;
  double float_value;
  const char *string_value;
} gradc_property;

gradc_status gradc_set_property(gradc_trainer *trainer, const gradc_property *property);
gradc_status gradc_get_property(const gradc_trainer *trainer, const char *name,
                                gradc_property *property);
size_t gradc_property_count(const gradc_trainer *trainer);
gradc_status gradc_property_at(const gradc_trainer *trainer, size_t index,
                               gradc_property *property);

/* ---- Checkpoints ---- */

enum {
  GRADC_WITHOUT_OPTIMIZER = 1, /* save or load neither moments, settings nor progress */
  GRADC_TRAINABLE_ONLY = 2,    /* leave out frozen parameters that have their initial values */
  GRADC_ONLY_IF_FINITE = 4,    /* refuse to save a trained value that is not finite */
  GRADC_ONLY_IF_INITIAL = 8    /* refuse to load other mapped weights than were compiled */
};

/* `path` is replaced in one move once the new file is on disk. */
gradc_status gradc_save(const gradc_trainer *trainer, const char *path, unsigned flags);
/* Sets `*size`. With a NULL `buffer` it does nothing else. */
gradc_status gradc_save_to_memory(const gradc_trainer *trainer, void *buffer, size_t capacity,
                                  size_t *size, unsigned flags);
/* Takes a checkpoint or NAME.safetensors. If it fails, the trainer is unchanged. A partial one
 * needs the frozen weights that it was trained on. Weights that come without optimizer state start
 * a schedule or a warm-up again, as gradc_reset_optimizer() does. */
gradc_status gradc_load(gradc_trainer *trainer, const char *path, unsigned flags);
gradc_status gradc_load_from_memory(gradc_trainer *trainer, const void *data, size_t size,
                                    unsigned flags);

/* ---- Export ---- */

typedef struct gradc_export_options {
  const char *const *outputs; /* keeps only these and what they need; with none, keeps all */
  size_t output_count;
  int external_data; /* puts the weights in `path`.data, as is done past 2 GB in any case */
} gradc_export_options;

/* Writes the original model, in inference mode, with the trainer's weights. `model_template` is the
 * NAME.export of the compiled folder. `options` may be NULL. */
gradc_status gradc_export(const gradc_trainer *trainer, const char *model_template,
                          const char *path, const gradc_export_options *options);
gradc_status gradc_export_from_memory(const gradc_trainer *trainer, const void *model_template,
                                      size_t size, const char *path,
                                      const gradc_export_options *options);

#ifdef __cplusplus
}
#endif

#endif
