# The recipe of Le et al. (2018). timm has no Inception V2, so the backbone is V3.
architecture:
  backbone: inception_v3.tv_in1k
  skipped: []
  width: 256
  maps: false
  coarse_pass: false
frozen: []
matching: ssd
box_loss: eq2
overlap_weight: 0
logit_samples: 100
class_votes: 1
optimiser: rmsprop
learning_rate: 0.001
gradient_clip: 1
batch_size: 16
steps: 100000
pasted: 0
close_ups: 0
