# The bundled models' second stage, with --fine-tune. Every layer learns, on large mosaics with
# nothing pasted, which sharpens the edges of boxes and their variances.
frozen: []
pasted: 0
drop_path: 0
batch_size: 4
crop_height: 384
crop_width: 640
learning_rate: 0.001
steps: 2000
seed: 1
