from palm_dist_workers.launcher import main

if __name__ == "__main__":
    main(prog_name="palm-dist-worker")
