# A box that holds the whole of a detected object, if the detection is right.

# As in the UncertainDetection that it belongs to.
string label
float32 score
# Left, top, right and bottom, in pixels of the source image. It never leaves the image.
float64[4] box
