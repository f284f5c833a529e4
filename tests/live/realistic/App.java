package com.acme;

import java.nio.file.Path;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/** The jar's entry point: `flink run job.jar JOB CASE_FOLDER`. One SQL job reads its compiled plan from the folder. */
public final class App {
    public static void main(String[] args) throws Exception {
        StreamExecutionEnvironment env = StreamExecutionEnvironment.getExecutionEnvironment();
        if (args[0].startsWith("sql-")) SqlJobs.submit(env, args[0], Path.of(args[1]));
        else Jobs.submit(env, args[0]);
    }
}
