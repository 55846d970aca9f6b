/* The C API of gradc's training library: whole runs, over the runtime of <gradc/gradc.h>.
 * docs/training-library.md shows it in use.
 *
 * Calls fail as the runtime's do, and print nothing. Their messages name the flags of `gradc
 * train`, which the options here are named after. */
#ifndef GRADC_TRAIN_H
#define GRADC_TRAIN_H

#include <gradc/gradc.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Datasets ----
 *
 * A dataset only says where samples are. Each call that takes one reads them anew, so it serves any
 * number of trainers. Values are converted to the types of the model's inputs. */

typedef struct gradc_dataset gradc_dataset;

/* How CSV files are read. Zero means as the checkpoint or the model remembers, if they do. */
typedef struct gradc_table_options {
  const char *const *label_columns;
  size_t label_column_count;
  const char *const *ignored_columns;
  size_t ignored_column_count;
  char decimal_mark; /* '.' or ',', where a file leaves it open */
} gradc_table_options;

/* Each source is FILE, INPUT=FILE or INPUT=FILE:TENSOR, as `--data` takes it. `table` may be NULL.
 * Files are mapped, so the first call that reads one installs a handler for SIGBUS. That turns a
 * file that is cut short into an error, and passes any other fault on. */
gradc_status gradc_dataset_from_files(const char *const *sources, size_t count,
                                      const gradc_table_options *table, gradc_dataset **dataset);

/* How pictures become an input. Zero means as the checkpoint or the model remembers, if they do. */
typedef struct gradc_picture_options {
  const char *preprocessor; /* a preprocessor_config.json, or the config.json of a model of timm */
  int64_t height, width;    /* of the centre that is cut out */
  int64_t resize;           /* of the shorter side, before that */
  const double *mean;       /* of values from 0 to 1: one for all channels, or one for each */
  size_t mean_count;
  const double *std;
  size_t std_count;
} gradc_picture_options;

/* `source` is FOLDER or INPUT=FOLDER, with a folder of JPEG and PNG files for each class. With NULL
 * for `options` it is the same as a source of gradc_dataset_from_files(). */
gradc_status gradc_dataset_from_pictures(const char *source, const gradc_picture_options *options,
                                         gradc_dataset **dataset);

/* All samples of each input, in the program's order. The data is not copied, and must last as long
 * as the dataset. */
gradc_status gradc_dataset_from_memory(const DLTensor *tensors, size_t count,
                                       gradc_dataset **dataset);

/* Points `tensors`, which start as absent, at a batch of these samples for each input. They must
 * last until the next call. Returns NULL, or else why it failed. */
typedef const char *(*gradc_read_samples)(void *context, const int64_t *indices, size_t index_count,
                                          DLTensor *tensors, size_t tensor_count);

/* `read` runs on the thread that called the library, also for checks before the first step. A run
 * is repeatable if the same indices always give the same samples. */
gradc_status gradc_dataset_from_callback(int64_t sample_count, gradc_read_samples read,
                                         void *context, gradc_dataset **dataset);

void gradc_dataset_destroy(gradc_dataset *dataset);

/* ---- What a call tells as it goes ---- */

/* A score is NaN unless the model has one loss, of its kind. */
typedef struct gradc_scores {
  double loss;
  double accuracy;            /* from 0 to 1, for cross-entropy and bce-with-logits */
  double mean_absolute_error; /* these two for mse and l1 */
  double r2;
  double f1;         /* the mean over the classes that were labelled or predicted */
  double perplexity; /* for causal-lm */
} gradc_scores;

/* Under bce-with-logits, each column is a class. */
typedef struct gradc_class_scores {
  int64_t index;
  const char *name; /* or NULL */
  int64_t count;    /* of its labels */
  double precision, recall, f1;
} gradc_class_scores;

/* Counts include those of the run that was resumed. */
typedef struct gradc_fit_progress {
  int64_t step;
  int64_t total_steps;
  int64_t epoch;       /* the one that this step is part of, from 1 */
  gradc_result result; /* of this step */
  double loss;         /* the mean over the epoch so far */
  int evaluated;       /* 1 after a step that was evaluated */
  gradc_scores evaluation;
} gradc_fit_progress;

/* Any may be NULL. All run on the calling thread, between steps, and may read the trainer or run
 * it in inference mode. In a group, only rank 0 gets on_step and on_epoch. */
typedef struct gradc_callbacks {
  /* A line that a user should see, such as the learning rate. A warning starts with "warning: ". */
  void (*on_note)(void *context, const char *text);
  void (*on_step)(void *context, const gradc_fit_progress *progress);
  /* After each epoch and each evaluation, and at the end. */
  void (*on_epoch)(void *context, const gradc_fit_progress *progress);
  /* Asked before each step and each batch of an evaluation. Anything but 0 stops the call. */
  int (*should_stop)(void *context);
  /* For gradc_fit(): changes the trainer's settings, after a checkpoint has brought its own. The
   * run then sets total_steps and average_batches. */
  void (*configure)(void *context, gradc_settings *settings);
  void *context;
  /* For gradc_evaluate(): each class that was labelled or predicted, in order. */
  void (*on_class)(void *context, const gradc_class_scores *scores);
} gradc_callbacks;

/* ---- Training ---- */

enum { GRADC_AUGMENT_FLIP = 1, GRADC_AUGMENT_CROP = 2 };

/* Zero means what the run that is resumed had, and otherwise the default. */
typedef struct gradc_fit_options {
  int64_t epochs; /* or steps; the default is one epoch */
  int64_t steps;
  int64_t batch_size; /* of all ranks together; the default is the largest that the program takes */
  int64_t accumulate; /* batches for each update */
  /* The default is the trainer's. If that is still 0.001, AdamW's is chosen from the weights. */
  double learning_rate;
  const gradc_dataset *eval_data; /* to evaluate on after each epoch */
  double eval_split;              /* or the part of the data to hold out for that */
  int no_shuffle;
  int allow_copied_labels;

  const char *init;       /* a checkpoint, the author's weights or an adapter to start from */
  const char *checkpoint; /* gets the last good state, however the run ends */
  /* Goes on with the run in `checkpoint`, if there is one. Without this, such a file is kept under
   * another name. */
  int resume;
  int64_t checkpoint_every;  /* in steps; the default is every minute */
  unsigned checkpoint_flags; /* as for gradc_save() */
  const char *metrics;       /* gets a line of JSON for each step */
  const char *plot;          /* gets the losses as SVG */

  /* Every member makes this call, with the same data and options, and takes its part of each batch.
   * Only rank 0 evaluates and writes. The trainer leaves the group at the end. */
  const gradc_group *group;

  /* The most that the features of a frozen start may take, in memory and on disk. The default is
   * 8 GB, and a negative number keeps none. */
  int64_t feature_cache_bytes;

  unsigned augment;    /* for a folder of pictures */
  double warmup_share; /* of the run's steps, in place of the setting warmup_steps */
  int64_t eval_every;  /* in steps; the default is after each epoch */
  const char *best;    /* gets the weights that have the lowest evaluation loss */
  /* Ends the run after so many evaluations in a row that are not the best. It then has no steps
   * left. */
  int64_t early_stop;
} gradc_fit_options;

/* Checks the data, fits what --standardize built in, and trains. A run that should_stop ends has
 * not failed: it is saved, and `end` has steps left. After GRADC_NOT_FINITE, the trainer has the
 * last good state. `options`, `callbacks` and `end` may be NULL. */
gradc_status gradc_fit(gradc_trainer *trainer, const gradc_dataset *data,
                       const gradc_fit_options *options, const gradc_callbacks *callbacks,
                       gradc_fit_progress *end);

/* ---- Parts of that, for a loop of your own. `callbacks` may be NULL. ---- */

/* Over all samples, in inference mode. If it is stopped, it fails with GRADC_INVALID_STATE. */
gradc_status gradc_evaluate(gradc_trainer *trainer, const gradc_dataset *data,
                            const gradc_callbacks *callbacks, gradc_scores *scores);

/* Sets the means and deviations that --standardize built in to those of these samples. */
gradc_status gradc_standardize(gradc_trainer *trainer, const gradc_dataset *data,
                               const gradc_callbacks *callbacks);

typedef enum gradc_weights_format {
  GRADC_STATE_DICT,  /* one safetensors file, with any adapters merged */
  GRADC_PEFT_ADAPTER /* a folder */
} gradc_weights_format;

typedef struct gradc_weights_options {
  gradc_weights_format format;
  const char *base;         /* the author's own safetensors file, for what the export rearranged */
  const char *strip_prefix; /* of a wrapper, which the names then lose */
} gradc_weights_options;

/* Writes the weights under their author's names and in their author's layouts. `initial` is the
 * compiled folder's NAME.safetensors. `options` may be NULL. */
gradc_status gradc_export_weights(gradc_trainer *trainer, const char *initial, const char *path,
                                  const gradc_weights_options *options,
                                  const gradc_callbacks *callbacks);

/* Loads what the option `init` takes, without any optimizer's state. */
gradc_status gradc_load_weights(gradc_trainer *trainer, const char *path,
                                const gradc_callbacks *callbacks);

/* As gradc_load(), for a checkpoint of ONNX Runtime training. */
gradc_status gradc_load_onnxruntime(gradc_trainer *trainer, const char *path, unsigned flags,
                                    const gradc_callbacks *callbacks);

#ifdef __cplusplus
}
#endif

#endif
