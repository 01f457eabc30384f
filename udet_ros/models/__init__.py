"""What turns an image into candidate boxes. `source.CandidateSource` is the interface."""
