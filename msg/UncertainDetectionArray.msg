# Everything found in one image. One is published for each processed image, and for no other.

# The frame resembles those that the model was calibrated on.
string STATE_OK="ok"
# The frame is unlike them. Objects may be missed, and the covariances may be too small.
string STATE_DEGRADED="degraded"
# The frame shows nothing. An empty list of detections does not mean a clear road.
string STATE_BLIND="blind"

# The stamp and frame_id of the source image.
std_msgs/Header header
# Of the source image, in pixels.
uint32 image_width
uint32 image_height

# Where the uncertainty came from: attenuation, redundancy or fused.
string method
# Whether scores and covariances were fitted to labelled frames. If not, they only rank.
bool calibrated
# The model's classes, in the order of class_id, class_probabilities and class_variances.
string[] class_names

# Whether trust was measured. If not, it is 0 and state is never ok.
bool trust_valid
# From 0 (unlike every calibration frame) to 1 (typical of them).
float32 trust
# One of the STATE_ constants.
string state

# Best score first.
UncertainDetection[] detections
