"""What turns an image into candidate boxes."""
