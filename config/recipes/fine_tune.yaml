# What `udet train --fine-tune` uses: a short, gentle run for a few hundred frames.
steps: 2000
learning_rate: 0.0007
