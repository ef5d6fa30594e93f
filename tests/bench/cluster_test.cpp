#include "bench/running/cluster/cluster.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "bench/running/cluster/launchers.h"
#include "bench/support/batch_job.h"

namespace headrace::bench {
namespace {

TEST(Cluster, OnlyTheLastHostMayHaveFewerRanks) {
  EXPECT_THAT(host_sizes(8, 3), testing::ElementsAre(3, 3, 2));
  EXPECT_THAT(host_sizes(4, 4), testing::ElementsAre(4));
}

TEST(Cluster, RanksGoToAsFewNodesAsHoldThemAndAreSpreadEvenly) {
  EXPECT_EQ(fit_to_nodes(8, 8, {0, 4, 16}), 8);
  EXPECT_EQ(fit_to_nodes(8, 8, {7, 7, 7}), 4);
  EXPECT_EQ(fit_to_nodes(8, 8, {2, 6}), 6);
  EXPECT_EQ(fit_to_nodes(3, 3, {1, 1, 1}), 1);
}

TEST(Cluster, TheUsersLayoutIsKeptIfItFitsOrNothingDoes) {
  EXPECT_EQ(fit_to_nodes(8, 5, {8, 8}), 5);
  EXPECT_EQ(fit_to_nodes(8, 2, {8, 8}), 2);
  EXPECT_EQ(fit_to_nodes(8, 8, {}), 8);
}

TEST(Job, FindsTheFirstNodeOfASlurmList) {
  EXPECT_EQ(first_slurm_node("gpu7"), "gpu7");
  EXPECT_EQ(first_slurm_node("a,b"), "a");
  EXPECT_EQ(first_slurm_node("gpu[01-04,09],cpu1"), "gpu01");
  EXPECT_EQ(first_slurm_node("rack[2,5]-n[08-11].ib"), "rack2-n08.ib");
  EXPECT_EQ(first_slurm_node("cut[3"), "cut3");
}

}  // namespace
}  // namespace headrace::bench
