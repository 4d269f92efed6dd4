"""All that is known of the first release's checkpoints. Nothing else needs to know of them.

`facts` tells whether one is of this job, `pickles` reads its files, and `migration` converts it.
"""
